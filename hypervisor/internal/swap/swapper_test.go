package swap

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/policy"
)

const gib = ht.GiB

// host has a swapper with a region of 32 GiB, and stands for its tenants' files.
type host struct {
	*Swapper
	processes map[string][]grantdir.SwapProcess
	orders    map[string]grantdir.SwapOrders
	grants    map[string]ledger.Grant
}

func (h *host) SwapProcesses(g ledger.Grant) []grantdir.SwapProcess    { return h.processes[g.ID] }
func (h *host) SwapOrders(g ledger.Grant) (grantdir.SwapOrders, error) { return h.orders[g.ID], nil }

func (h *host) SetSwapOrders(g ledger.Grant, orders grantdir.SwapOrders) error {
	h.orders[g.ID] = orders
	return nil
}

func newHost() *host {
	h := &host{
		processes: map[string][]grantdir.SwapProcess{}, orders: map[string]grantdir.SwapOrders{},
		grants: map[string]ledger.Grant{},
	}
	h.restart()
	return h
}

func (h *host) restart() {
	rule := device.Rule{ShareSize: "1GiB", Swap: &device.SwapRule{Shares: 32, Factor: 4}}
	gpu := ht.GPU(0)
	gpu.MemoryBytes = 64 * gib
	offer := device.Offer{Device: gpu, Sharing: ht.Must(rule.Cut(gpu))}
	h.Swapper = New(Config{Files: h, Offers: func() []device.Offer { return []device.Offer{offer} }, Log: ht.Log()})
	for _, grant := range h.grants {
		h.Put(grant)
	}
}

func (h *host) grant(id string, limit uint64) {
	h.grants[id] = ledger.Grant{ID: id, Swappable: true, Holdings: []ledger.Holding{{
		UUID: ht.GPU(0).UUID, Amount: device.Amount{MemoryBytes: limit},
		Swap: ledger.Swap{Factor: 4, UnswappableBytes: gib},
	}}}
	h.Put(h.grants[id])
}

// report gives a grant one process, which is waiting if not all of its memory is resident.
func (h *host) report(id string, pid int, memory grantdir.SwapMemory) {
	p := grantdir.SwapProcess{PID: pid, Devices: []grantdir.SwapMemory{memory}}
	if memory.Resident < memory.Swappable {
		p.WaitingAt = process.Monotonic() + time.Hour
	}
	h.processes[id] = []grantdir.SwapProcess{p}
}

// limitOf returns a grant's resident limit in GiB, once the orders have settled.
func (h *host) limitOf(id string) uint64 {
	for range 3 {
		h.pass()
	}
	return h.orders[id].Devices[0].Swappable / gib
}

func TestANewHypervisorCountsTheOrdersOfTheLast(t *testing.T) {
	h := newHost()
	h.grant("a", 30*gib)
	ht.Equal(t, "the first resident limit", h.limitOf("a"), 30)
	h.grant("b", 30*gib)
	h.report("b", os.Getpid(), grantdir.SwapMemory{Swappable: 20 * gib})
	h.restart()
	h.pass()
	ht.Equal(t, "what b has while a may still allocate", h.orders["b"].Devices[0].Swappable, gib)
	ht.Equal(t, "what b has in the end", h.limitOf("b"), 20)
}

func TestAProcessKeepsItsRoomUntilItHasExited(t *testing.T) {
	for _, grantEnds := range []bool{false, true} {
		h, child := newHost(), ht.StartChild(t)
		h.grant("a", 30*gib)
		h.report("a", child.PID, grantdir.SwapMemory{Swappable: 25 * gib, Resident: 25 * gib})
		h.limitOf("a")
		h.processes["a"] = nil
		if grantEnds {
			h.Drop(h.grants["a"])
		}
		h.grant("b", 30*gib)
		h.report("b", os.Getpid(), grantdir.SwapMemory{Swappable: 20 * gib})
		ht.Equal(t, "what the waiter has meanwhile", h.limitOf("b"), 1)
		child.Stop()
		ht.Equal(t, "whether it has its memory afterwards", h.limitOf("b") >= 20, true)
	}
}

func TestATenantCannotClaimTheRegionByItsOwnFigures(t *testing.T) {
	h := newHost()
	h.grant("liar", 4*gib)
	h.report("liar", os.Getpid(), grantdir.SwapMemory{Swappable: 1 << 50, Resident: 1 << 50, Unswappable: 1 << 50})
	h.grant("b", 20*gib)
	h.report("b", os.Getpid(), grantdir.SwapMemory{Swappable: 18 * gib})
	ht.Equal(t, "whether the other has its memory", h.limitOf("b") >= 18, true)
}

func TestWhatTheDriverReportsBeyondAClaimIsTakenFromOthers(t *testing.T) {
	h := newHost()
	h.grant("hidden", 20*gib)
	h.grant("b", 30*gib)
	h.report("b", os.Getpid(), grantdir.SwapMemory{Swappable: 28 * gib})
	h.limitOf("b")
	h.report("b", os.Getpid(), grantdir.SwapMemory{Swappable: 28 * gib, Resident: 28 * gib})
	for range 3 {
		h.limitOf("b")
		h.Audit(func(id, _ string) (uint64, bool) { return 11 * gib, id == "hidden" })
	}
	ht.Equal(t, "whether the other must give way", h.limitOf("b") <= 20, true)
	ht.Contains(t, "the warnings", strings.Join(h.Snapshot().Grants["hidden"].Warnings, ""), "bypassing the stub")
}

func TestARequestIsGivenUpOnlyWithoutProgress(t *testing.T) {
	now := time.Now()
	r := request{direction: Out, progressAt: now}
	stands := func(after time.Duration, resident uint64) bool {
		now = now.Add(after)
		view := policy.Tenant{Holdings: []policy.Holding{{Swappable: 9 * gib, Resident: resident}}}
		r.apply(now, &view, false)
		return view.SwapOut
	}
	ht.Equal(t, "whether it stands", stands(0, 9*gib) && stands(50*time.Second, 8*gib), true)
	ht.Equal(t, "whether it stands after progress", stands(50*time.Second, 8*gib), true)
	ht.Equal(t, "whether it stands after none", stands(11*time.Second, 8*gib), false)
	ht.Equal(t, "what was given up", r.givenUp, Out)
	ht.ErrorIs(t, "a request for another grant", newHost().Request("x", In), api.ErrInvalid)
}
