package hypervisor

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

func (h *Hypervisor) resizeRoutes(mux *http.ServeMux) {
	mux.Handle("POST /v1/grants/{id}/resize", handler(func(from caller, r *http.Request) (any, error) {
		resize, err := decode[api.Resize](r)
		if err == nil {
			err = validateResize(resize)
		}
		if err != nil {
			return nil, err
		}
		h.endFinished()
		return h.amend(from, r.PathValue("id"), "resized", func(grant *ledger.Grant) error { return h.resize(grant, resize) })
	}))
	for path, frozen := range map[string]bool{"freeze": true, "thaw": false} {
		mux.Handle("POST /v1/grants/{id}/"+path, handler(func(from caller, r *http.Request) (any, error) {
			return h.amend(from, r.PathValue("id"), map[bool]string{true: "froze", false: "thawed"}[frozen], func(grant *ledger.Grant) error {
				grant.Frozen = frozen
				return nil
			})
		}))
	}
}

func validateResize(r api.Resize) error {
	if r == (api.Resize{}) {
		return api.ErrInvalid.Errorf("say what to change: memory, compute or the compute limit")
	}
	return validateFigures(r.ComputePercent, r.ComputeTFLOPS, r.ComputeLimitPercent)
}

// amend changes a running grant. The change is on disk before the tenant sees it.
func (h *Hypervisor) amend(from caller, id, done string, change func(*ledger.Grant) error) (api.Grant, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before, err := h.ownGrant(from, id)
	if err != nil {
		return api.Grant{}, err
	}
	if !before.HasStub() {
		return api.Grant{}, api.ErrInvalid.Errorf("the hardware holds grant %s to its size, and cannot change or stop it; start the tenant again with another request", id)
	}
	grant := before
	grant.Holdings = slices.Clone(before.Holdings)
	if err := change(&grant); err != nil {
		return api.Grant{}, err
	}
	h.ledger.Update(grant)
	if err = h.ledger.Flush(); err == nil {
		err = h.publish(grant)
	}
	if err != nil {
		h.ledger.Update(before)
		return api.Grant{}, fmt.Errorf("grant %s is as it was: %w", id, err)
	}
	h.log.Info(done+" a grant", "grant", id, "uid", from.uid)
	h.shrink(grant)
	return describeGrant(grant, h.devices.Entries()), nil
}

// publish tells a grant's tenant, and the arbiter, of its new terms.
func (h *Hypervisor) publish(grant ledger.Grant) error {
	if err := h.folders.Update(grant); err != nil {
		return err
	}
	h.arbiter.Put(grant)
	return nil
}

// resize applies to each of a grant's devices. The caller holds h.mu.
func (h *Hypervisor) resize(grant *ledger.Grant, r api.Resize) error {
	sums, _ := taken(h.ledger.Grants(), h.found)
	all := candidates(h.devices.Entries(), sums)
	for i := range grant.Holdings {
		holding := &grant.Holdings[i]
		at := slices.IndexFunc(all, func(c candidate) bool { return c.UUID == holding.UUID })
		if at < 0 {
			return api.ErrNotFound.Errorf("device %s of grant %s is no longer on this host", holding.UUID, grant.ID)
		}
		if err := resizeHolding(holding, r, all[at], grant.Nomad != nil); err != nil {
			return err
		}
	}
	return nil
}

func resizeHolding(holding *ledger.Holding, r api.Resize, on candidate, allotted bool) error {
	if r.ComputeTFLOPS > 0 && on.TFLOPS == 0 {
		return unknownTFLOPS(on.Device)
	}
	want := device.Amount{
		MemoryBytes: cmp.Or(r.MemoryBytes, holding.Allowed().MemoryBytes),
		Compute:     cmp.Or(on.compute(r.ComputePercent, r.ComputeTFLOPS), holding.Allowed().Compute),
	}
	most := holding.Amount
	if !allotted {
		most = most.Plus(on.free)
	}
	switch {
	case holding.Whole && want.MemoryBytes != holding.MemoryBytes:
		return api.ErrInvalid.Errorf("the grant was made for all the memory of %s, so what its tenant holds is not counted and cannot be limited now; start it again with less", on.Device)
	case !most.Holds(want) && allotted:
		return api.ErrNoRoom.Errorf("Nomad allotted %s of %s; for more, raise the count in the job's device block", describeAmount(most), on.Device)
	case !most.Holds(want):
		return api.ErrNoRoom.Errorf("%s has room for this grant to grow to %s", on.Device, describeAmount(most))
	}
	if !allotted {
		// Memory that the tenant may still hold stays set aside until shrink finds it freed.
		holding.Amount = device.Amount{MemoryBytes: max(want.MemoryBytes, holding.MemoryBytes), Compute: want.Compute}
	}
	holding.Allow(want)
	if r.ComputeLimitPercent > 0 {
		holding.ComputeLimit = limitOf(r.ComputeLimitPercent)
	}
	return nil
}

func describeAmount(amount device.Amount) string {
	return fmt.Sprintf("%s and %.4g%% compute", bytesize.Format(amount.MemoryBytes), amount.ComputePercent())
}

// shrink frees what a local grant has set aside beyond its limit and no longer holds. The caller holds h.mu.
func (h *Hypervisor) shrink(grant ledger.Grant) {
	if grant.Nomad != nil || !slices.ContainsFunc(grant.Holdings, func(each ledger.Holding) bool { return each.Allowed() != each.Amount }) {
		return
	}
	holdings := slices.Clone(grant.Holdings)
	for i, usage := range h.folders.Usage(grant) {
		holding := &holdings[i]
		allowed := holding.Allowed()
		held := max(usage.MemoryBytes, h.found[holding.UUID].tenantOf(grant.ID).UsedBytes)
		holding.MemoryBytes = min(holding.MemoryBytes, max(allowed.MemoryBytes, held))
		holding.Allow(allowed)
	}
	if !slices.Equal(holdings, grant.Holdings) {
		grant.Holdings = holdings
		h.ledger.Update(grant)
	}
}
