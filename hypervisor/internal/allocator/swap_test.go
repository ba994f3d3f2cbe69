package allocator_test

import (
	"errors"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
)

const unswappableBytes = 64 << 20

// newSwapHost shares only its first GPU. Of ten shares, six are a swap region that offers twelve.
func newSwapHost(t *testing.T) (h *host, region device.Offer) {
	h = newHost(t)
	policy := device.Policy{Rules: []device.Rule{{
		UUIDs: []string{ht.GPU(onGPU).UUID}, Shares: 10,
		Swap: &device.SwapRule{Shares: 6, Factor: 2, Unswappable: "64MiB"},
	}}}
	ht.Check(t, h.devices.Reconfigure(t.Context(), []device.Vendor{h.vendor}, policy,
		func(_ inventory.Devices, commit func()) error {
			commit()
			return nil
		}))
	return h, h.devices.Snapshot().Devices[onGPU].SwapOffer()
}

func TestUnswappableMemoryIsSavedFirst(t *testing.T) {
	h, region := newSwapHost(t)
	id := h.mustReserve(self, api.Request{Shares: 4, Swappable: true}).id
	h.mustReserve(self, api.Request{Shares: 4, Swappable: true})
	saved := func() uint64 {
		grant, _ := h.saved().Find(id)
		return grant.Holdings[0].Swap.UnswappableBytes
	}
	ht.Equal(t, "at first", saved(), unswappableBytes)
	ht.Check(t, h.ReserveUnswappable(id, 0, 2*region.ShareBytes))
	ht.Equal(t, "after it is raised", saved(), 2*region.ShareBytes)

	revision := h.State().Revision
	ht.Check(t, h.ReserveUnswappable(id, 0, 1))
	if err := h.ReserveUnswappable(id, 0, 2*region.ShareBytes+1); !errors.Is(err, api.ErrNoRoom) {
		t.Errorf("with no room for the other grant: %v", err)
	}
	if err := h.ReserveUnswappable("unknown", 0, 1); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("for a grant that has ended: %v", err)
	}
	ht.Equal(t, "the revision after calls that change nothing", h.State().Revision, revision)
}

func TestReusedSwappableSharesEndTheirGrant(t *testing.T) {
	h, region := newSwapHost(t)
	guaranteed := h.mustReserve(self, api.Request{ShareIDs: h.shareIDs(onGPU)[:1]})
	old := h.mustReserve(self, api.Request{ShareIDs: region.ShareIDs()[:6]})
	h.processes.start(old.id, holder{uuids: []string{region.UUID}, bytes: region.SwapRegionBytes()})

	next := h.mustReserve(self, api.Request{ShareIDs: region.ShareIDs()[5:11]})
	grant, _ := h.saved().Find(next.id)
	if h.has(old.id) || !h.has(guaranteed.id) || !grant.Swappable {
		t.Errorf("the grants are %+v", h.State().Grants)
	}
	ht.Equal(t, "the guaranteed shares that are free beside the old tenant's process",
		h.View().Accounts()[onGPU].FreeShares(), 3)
}

func TestAContainerCannotHaveASwappableGrantAmongOthers(t *testing.T) {
	h, _ := newSwapHost(t)
	binding := api.Binding{Variables: []string{h.mustReserve(self, api.Request{Shares: 1, Swappable: true}).variable}}
	_, _, err := h.Provision(binding)
	ht.Check(t, err)
	binding.Variables = append(binding.Variables, h.mustReserve(self, api.Request{Shares: 1}).variable)
	if _, _, err := h.Provision(binding); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}
