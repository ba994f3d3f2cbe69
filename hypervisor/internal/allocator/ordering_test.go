package allocator_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestEachChangeDoesItsIOInOrder(t *testing.T) {
	h := newHost(t)
	expect := func(what, want string) {
		t.Helper()
		steps := slices.DeleteFunc(h.faults.takeSteps(), func(step string) bool { return step == "list slice" })
		ht.Equal(t, "the I/O of "+what, strings.Join(steps, ", "), want)
	}
	expect("a start with nothing to recover", "")

	local := h.mustReserve(self, api.Request{Shares: 1})
	expect("a grant, whose directory comes before its record", "create, save, publish")
	ht.Must(h.Resize(self, local.id, api.Resize{ComputeLimitPercent: 50}))
	expect("a resize, which is on disk before the tenant sees it", "save, update, publish")
	ht.Must(h.SetFrozen(self, local.id, true))
	expect("a freeze, which does not wait for the disk", "update, publish, save")
	ht.Check(t, h.Release(self, local.id))
	expect("an end, which is marked before it leaves the ledger", "mark ended, publish, save, remove")

	container := api.Container{ID: "a"}
	staged := h.mustReserve(self, api.Request{Shares: 1, Container: &container})
	expect("a container's grant, which is only staged", "create, publish")
	binding := api.Binding{Container: container, Variables: []string{staged.variable}, PID: self.PID}
	ht.Check(t, h.Bind(self, binding))
	expect("its binding, which syncs once", "save, update, publish")

	h.mustReserve(self, api.Request{Shares: 1, Selector: api.Selector{Vendor: "zeta"}})
	expect("a slice, whose capacity is reserved first", "create, save, publish, create slice, save, update, publish")

	h.View()
	h.Sweep()
	ht.Must(h.Explain(t.Context(), api.Request{Shares: 1}))
	_, _, err := h.Provision(binding)
	ht.Check(t, err)
	expect("calls that change nothing", "")
}
