package swap

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/policy"
)

const (
	// maxSilence is how long a process counts as waiting after it last said so. A stopped one says nothing.
	maxSilence = time.Second
	// maxExitTime is how long a process that has left its slot counts as exiting. It may have called exec instead.
	maxExitTime = 3 * time.Second
)

// clock is one moment, also as the time of CLOCK_MONOTONIC by which tenants report.
type clock struct {
	time.Time
	monotonic time.Duration
}

// tenant is what the swapper keeps for one grant.
type tenant struct {
	grant ledger.Grant
	ended bool
	// orders are as the limits file has them.
	orders grantdir.SwapOrders
	conns  []*conn

	// These are from the last pass.
	processes []grantdir.SwapProcess
	view      policy.Tenant
	decision  policy.Decision

	identities map[int]process.Identity // of its processes, by PID
	exiting    []exiting
	request    request
	// The lists go with the holdings.
	audits      []audit
	unswappable []unswappableState
	imageErr    error
}

// exiting is a process that has left its slot. The driver frees its memory a little later.
type exiting struct {
	process.Identity
	since time.Time
	// claims are those of the whole tenant at that time.
	claims []uint64
}

func newTenant(grant ledger.Grant, files Files) *tenant {
	orders, _ := files.SwapOrders(grant) // a file that cannot be read takes no orders either
	return &tenant{
		grant: grant, orders: orders,
		audits: make([]audit, len(grant.Holdings)), unswappable: make([]unswappableState, len(grant.Holdings)),
	}
}

func (t *tenant) isGone() bool { return t.ended && len(t.exiting) == 0 }

// read brings the tenant's view up to date.
func (t *tenant) read(now clock, files Files, hostBytes uint64) {
	t.processes = nil
	if !t.ended {
		t.processes = files.SwapProcesses(t.grant)
	}
	t.followProcesses(now.Time)

	t.view = summarize(t.processes, now.monotonic)
	t.view.ID, t.view.QoS, t.view.Frozen, t.view.Ended = t.grant.ID, t.grant.QoS, t.grant.Frozen, t.ended
	t.view.HostBytes = hostBytes
	for at := range t.grant.Holdings {
		t.view.Holdings = append(t.view.Holdings, t.audits[at].correct(t.holding(at)))
	}
	t.request.apply(now.Time, &t.view, t.isSwappingIn())
}

func (t *tenant) isSwappingIn() bool {
	return slices.ContainsFunc(t.processes, func(p grantdir.SwapProcess) bool { return p.SwappingIn })
}

// summarize puts a tenant's processes together. It is idle only if all that have swappable memory are.
func summarize(processes []grantdir.SwapProcess, now time.Duration) policy.Tenant {
	view, activeAt := policy.Tenant{Copied: true}, time.Duration(0)
	for _, p := range processes {
		isWaiting := p.WaitingAt != 0 && now-p.WaitingAt < maxSilence
		view.Waiting = view.Waiting || isWaiting
		view.WantsLimit = view.WantsLimit || isWaiting && p.WantsLimit
		view.CannotLeave = view.CannotLeave || p.HoldsLimit || p.Problem == grantdir.ProblemNoHostMemory ||
			p.Problem == grantdir.ProblemCopyFailed
		if !slices.ContainsFunc(p.Devices, func(m grantdir.SwapMemory) bool { return m.Swappable > 0 }) {
			continue
		}
		view.Copied = view.Copied && p.Copied
		activeAt = max(activeAt, p.IdleSince)
		if p.IdleSince == 0 {
			activeAt = now
		}
	}
	view.IdleFor = max(now-activeAt, 0)
	return view
}

func (t *tenant) holding(at int) policy.Holding {
	record, orders := t.grant.Holdings[at], t.orders.Devices[at]
	h := policy.Holding{Device: record.UUID}
	for _, e := range t.exiting {
		h.Floor = max(h.Floor, e.claims[at])
	}
	if t.ended {
		return h
	}
	h.Limit, h.Reserved = record.Allowed().MemoryBytes, record.Swap.UnswappableBytes
	h.Orders = policy.Orders{Resident: orders.Swappable, Unswappable: orders.Unswappable}
	for _, p := range t.processes {
		h.Swappable += p.Devices[at].Swappable
		h.Resident += p.Devices[at].Resident
		h.Unswappable += p.Devices[at].Unswappable
		if p.HoldsLimit {
			h.Floor = max(h.Floor, h.Limit)
		}
	}
	// The tenant writes these figures, so it must not be able to claim the whole region by them.
	most := 2 * record.MemoryBytes
	h.Swappable = min(h.Swappable, most)
	h.Resident, h.Unswappable = min(h.Resident, most), min(h.Unswappable, most-h.Swappable)
	return h
}

// followProcesses keeps the room of a process that has left its slot taken, until the process is gone.
func (t *tenant) followProcesses(now time.Time) {
	current := make(map[int]process.Identity, len(t.processes))
	for _, p := range t.processes {
		if id, known := t.identities[p.PID]; known {
			current[p.PID] = id
		} else if id, err := process.Identify(p.PID); err == nil {
			current[p.PID] = id
		}
	}
	for pid, id := range t.identities {
		if _, stays := current[pid]; !stays {
			t.exiting = append(t.exiting, exiting{id, now, t.claims()})
		}
	}
	t.identities = current
	t.exiting = slices.DeleteFunc(t.exiting, func(e exiting) bool {
		return e.Exited() || !t.ended && now.Sub(e.since) > maxExitTime
	})
}

// claims returns those of the last pass, under its orders.
func (t *tenant) claims() []uint64 {
	claims := make([]uint64, len(t.grant.Holdings))
	for at, h := range t.view.Holdings {
		claims[at] = h.Claim()
		h.Orders = t.decision.Orders[at]
		claims[at] = max(claims[at], h.Claim())
	}
	return claims
}

// order carries out a decision, and reports whether that has changed the tenant's orders.
func (t *tenant) order(decision policy.Decision, files Files) bool {
	t.decision = decision
	orders := grantdir.SwapOrders{Oversubscribed: decision.Oversubscribed, SwapIn: t.orders.SwapIn}
	if t.request.isNewSwapIn {
		orders.SwapIn++
	}
	for at, o := range decision.Orders {
		orders.Devices[at] = grantdir.ResidentLimits{
			Swappable: o.Resident, Unswappable: o.Unswappable, Refused: t.unswappable[at].refused,
		}
	}
	// If the file cannot be written, the tenant still has its old orders, and is counted by those.
	if t.ended || orders == t.orders || files.SetSwapOrders(t.grant, orders) != nil {
		return false
	}
	t.orders, t.request.isNewSwapIn = orders, false
	for _, c := range t.conns {
		c.notify()
	}
	return true
}
