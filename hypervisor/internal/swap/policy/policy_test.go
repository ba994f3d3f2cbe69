package policy_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/policy"
)

const (
	gib = 1 << 30
	// Each tenant keeps 1 GiB, of which it uses half.
	reserved, unswappable = gib, gib / 2
	tick                  = 10 * time.Millisecond
)

// process stands for a tenant's stub, on a link that moves 10 GiB a second.
type process struct {
	policy.Tenant
	busy, stopped bool
	// inOnePiece means that it can use no room until it has all that it needs, as for one large allocation.
	inOnePiece   bool
	idleSince    time.Time
	ran, longest time.Duration // for how long it has run, and its longest wait
	waited       time.Duration
	swapIns      int
	released     uint64
}

// world plays the policy against processes, and checks the first invariant at every step.
type world struct {
	t         *testing.T
	table     policy.Table
	now       time.Time
	regions   map[string]uint64
	processes []*process
	decisions map[string]policy.Decision
	// isDescheduled says whether a process misses a step. It may be nil.
	isDescheduled func() bool
}

func newWorld(t *testing.T, regionGiB ...uint64) *world {
	w := &world{t: t, now: time.Unix(1e9, 0), regions: map[string]uint64{}, decisions: map[string]policy.Decision{}}
	for i, size := range regionGiB {
		w.regions[fmt.Sprint(i)] = size * gib
	}
	return w
}

// add starts a tenant that has yet to load its data, on device 0 unless others are named.
func (w *world) add(name string, limitGiB, dataGiB uint64, devices ...string) *process {
	p := &process{Tenant: policy.Tenant{ID: name, Waiting: true}, idleSince: w.now}
	if len(devices) == 0 {
		devices = []string{"0"}
	}
	for _, d := range devices {
		p.Holdings = append(p.Holdings,
			policy.Holding{Device: d, Limit: limitGiB * gib, Reserved: reserved, Swappable: dataGiB * gib})
	}
	w.processes = append(w.processes, p)
	return p
}

// start adds a tenant, and lets it load its data and go idle.
func (w *world) start(name string, limitGiB, dataGiB uint64) *process {
	p := w.add(name, limitGiB, dataGiB)
	w.until("the start of "+name, func() bool { return !p.Waiting })
	w.run(time.Second)
	return p
}

func (p *process) swappedGiB() float64 {
	return float64(p.Holdings[0].Swappable-p.Holdings[0].Resident) / gib
}

func (p *process) step(now time.Time) {
	const perTick = 10 * gib / uint64(time.Second/tick)
	ready, wants := true, p.Waiting || p.busy
	for i := range p.Holdings {
		h := &p.Holdings[i]
		room := h.Orders.Resident
		if room >= h.Limit {
			room = h.Swappable
		}
		if h.Orders.Unswappable >= unswappable {
			h.Unswappable = unswappable
		}
		if h.Resident > room {
			p.released += min(h.Resident-room, perTick)
			h.Resident -= min(h.Resident-room, perTick)
		} else if wants && h.Unswappable > 0 && (!p.inOnePiece || room >= h.Swappable) {
			h.Resident = min(h.Resident+perTick, room, h.Swappable)
		}
		ready = ready && h.Orders.Unswappable >= h.Reserved && h.Resident == h.Swappable && h.Resident <= room &&
			(!p.WantsLimit || h.Orders.Resident >= h.Limit)
	}
	if p.Waiting && ready {
		p.swapIns++
	}
	p.Waiting = wants && !ready
	if wants {
		p.idleSince = now
	}
	if p.Waiting {
		p.waited += tick
		p.longest = max(p.longest, p.waited)
	} else {
		p.waited = 0
	}
	if p.busy && ready {
		p.ran += tick
	}
	p.IdleFor = now.Sub(p.idleSince)
}

func (w *world) step() {
	w.t.Helper()
	w.now = w.now.Add(tick)
	for _, p := range w.processes {
		if !p.stopped && (w.isDescheduled == nil || !w.isDescheduled()) {
			p.step(w.now)
		}
	}
	// The hypervisor decides again after each change of orders, long before a tenant has acted on them.
	for passes := 0; w.decide(); passes++ {
		if passes > 20 {
			w.t.Fatalf("the orders do not settle: %+v", w.decisions)
		}
	}
}

// decide reports whether it has changed any orders.
func (w *world) decide() (changed bool) {
	w.t.Helper()
	var tenants []policy.Tenant
	for _, p := range w.processes {
		view := p.Tenant
		view.Waiting = p.Waiting && !p.stopped
		tenants = append(tenants, view)
	}
	claims := map[string]uint64{}
	for i, decision := range w.table.Decide(w.now, w.regions, tenants) {
		p := w.processes[i]
		w.decisions[p.ID] = decision
		for at, orders := range decision.Orders {
			// Until it sees a lower limit, a tenant may still allocate up to the old one.
			before := p.Holdings[at].Claim()
			changed = changed || orders != p.Holdings[at].Orders
			p.Holdings[at].Orders = orders
			claims[p.Holdings[at].Device] += max(before, p.Holdings[at].Claim())
		}
	}
	for d, claimed := range claims {
		if claimed > w.regions[d] {
			w.t.Fatalf("device %s has claims of %d on a region of %d", d, claimed, w.regions[d])
		}
	}
	return changed
}

func (w *world) run(span time.Duration) {
	w.t.Helper()
	for range span / tick {
		w.step()
	}
}

func (w *world) until(what string, holds func() bool) (took time.Duration) {
	w.t.Helper()
	for w.step(); !holds(); w.step() {
		took += tick
		if took > 10*time.Minute {
			w.t.Fatalf("still waiting for %s: %+v", what, w.decisions)
		}
	}
	return took
}

// wake has a tenant make one call, and returns how long that is blocked.
func (w *world) wake(p *process) time.Duration {
	w.t.Helper()
	p.Waiting = true
	return w.until("the swap-in of "+p.ID, func() bool { return !p.Waiting })
}

func TestWhileTheLimitsFitEachHasAllOfIt(t *testing.T) {
	w := newWorld(t, 40)
	for _, p := range []*process{w.start("a", 20, 1), w.start("b", 20, 1)} {
		ht.Equal(t, "the orders", p.Holdings[0].Orders, policy.Orders{Resident: 20 * gib, Unswappable: reserved})
		ht.Equal(t, "whether it must prepare", w.decisions[p.ID].Oversubscribed, false)
	}
	third := w.start("c", 20, 10)
	ht.Equal(t, "whether it must prepare", w.decisions["a"].Oversubscribed, true)
	ht.Equal(t, "the room of the third, which is kept a step ahead where there is any",
		third.Holdings[0].Orders.Resident >= 10*gib, true)
	ht.Equal(t, "what has been swapped", w.processes[0].swappedGiB()+w.processes[1].swappedGiB(), 0)
}

func TestVictimsGoInOrderAndGiveOnlyWhatIsNeeded(t *testing.T) {
	w := newWorld(t, 68)
	names := []string{"busy", "idle high", "idle new", "idle old", "copied", "frozen"}
	for i := range names {
		w.start(names[len(names)-1-i], 11, 10)
	}
	byName := map[string]*process{}
	for _, p := range w.processes {
		byName[p.ID] = p
	}
	byName["busy"].busy, byName["busy"].QoS = true, device.QoSLow
	byName["idle high"].QoS, byName["copied"].QoS = device.QoSHigh, device.QoSCritical
	byName["copied"].Copied, byName["frozen"].Frozen = true, true
	w.run(10 * time.Second)

	grower := w.start("grower", 62, 1)
	for taken := range len(names) {
		grower.Holdings[0].Swappable = uint64(10*taken+5) * gib
		w.wake(grower)
		for rank := range names {
			p := byName[names[len(names)-1-rank]]
			ht.Equal(t, fmt.Sprintf("the GiB that %q has given at step %d", p.ID, taken), p.swappedGiB(),
				min(max(float64(10*(taken-rank)+4), 0), 10))
		}
	}
}

func TestTwoBusyTenantsKeepTheDeviceBusy(t *testing.T) {
	for _, data := range []uint64{1, 30} {
		w := newWorld(t, data+2)
		a, b := w.start("a", data+1, data), w.start("b", data+1, data)
		a.busy, b.busy = true, true
		w.run(20 * time.Minute)
		if total := a.ran + b.ran; total < 18*time.Minute || min(a.ran, b.ran) < total*45/100 {
			t.Errorf("with %d GiB each they ran for %v and %v of 20 minutes", data, a.ran, b.ran)
		}
		ht.Equal(t, "whether time slices last at least 5 s", a.swapIns+b.swapIns <= 20*60/5+2, true)
		_, thrashing := w.table.Swapping(w.now, "0")
		ht.Equal(t, "whether that is thrashing", thrashing, false)
	}
}

func TestTenantsThatGrowTogetherDoNotThrash(t *testing.T) {
	w := newWorld(t, 22)
	a, b := w.start("a", 21, 1), w.start("b", 21, 1)
	a.busy, b.busy = true, true
	w.until("both to be loaded", func() bool {
		for _, p := range w.processes {
			if h := &p.Holdings[0]; !p.Waiting && h.Swappable < 20*gib {
				h.Swappable += gib / 4
			}
		}
		return a.Holdings[0].Swappable+b.Holdings[0].Swappable == 40*gib
	})
	// Each must leave once for the other, and at worst one of them twice.
	ht.Equal(t, fmt.Sprint("whether ", (a.released+b.released)/gib, " GiB swapped out is few time slices"),
		a.released+b.released <= 60*gib, true)
}

func TestAHigherQoSCutsASliceShortAndStarvesNobody(t *testing.T) {
	w := newWorld(t, 13)
	low, high, other := w.start("low", 11, 10), w.start("high", 11, 10), w.start("other", 11, 10)
	low.QoS, high.QoS, other.QoS = device.QoSLow, device.QoSHigh, device.QoSHigh
	low.busy = true
	w.until("the low one's time slice", func() bool { return low.ran > 0 })
	took := w.wake(high)
	ht.Equal(t, "the wait for two exchanges and its own", took.Truncate(time.Second), 3*time.Second)

	high.busy, other.busy = true, true
	w.run(10 * time.Minute)
	ht.Equal(t, fmt.Sprint("whether the low one's longest wait of ", low.longest, " is bounded"),
		low.longest < 2*time.Minute, true)
	ht.Equal(t, "whether it ran far less", low.ran*5 < high.ran, true)
}

func TestASmallTenantPassesOneThatWaitsForASlice(t *testing.T) {
	w := newWorld(t, 35)
	small, waiter, running := w.start("small", 3, 2), w.start("waiter", 31, 30), w.start("running", 31, 30)
	small.SwapOut = true
	w.run(time.Second)
	ht.Equal(t, "what a request has swapped out", small.swappedGiB(), 2)
	small.SwapOut, running.busy, waiter.busy = false, true, true
	w.run(time.Second)
	ht.Equal(t, "whether the small one is in at once", w.wake(small) < time.Second, true)
	ht.Equal(t, "whether the other still waits", waiter.Waiting, true)
}

func TestAStuckVictimIsPassedOver(t *testing.T) {
	w := newWorld(t, 23)
	stuck, other := w.start("stuck", 11, 10), w.start("other", 11, 10)
	stuck.stopped = true
	late := w.add("late", 11, 10)
	took := w.wake(late)
	ht.Equal(t, "the wait for a timeout and an exchange", took.Round(time.Second), 6*time.Second)
	ht.Equal(t, "what the other gave", other.swappedGiB(), 10)
	w.run(time.Second)
	ht.Equal(t, "whether it is still told to leave", w.decisions["stuck"].Owing, false)
	ht.Equal(t, "whether it is tried again first", w.wake(other) > 2*time.Second, false)
}

func TestAWaiterBehindAStuckTenantHoldsUpNobody(t *testing.T) {
	w := newWorld(t, 23)
	stuck, small := w.start("stuck", 11, 10), w.start("small", 6, 5)
	stuck.stopped = true
	large := w.add("large", 21, 20)
	w.run(10 * time.Second)
	ht.Equal(t, "whether it is reported", w.decisions["stuck"].Stuck, true)
	w.wake(small)
	stuck.stopped = false
	w.wake(large)
}

func TestACaptureGetsTheWholeLimitAndKeepsIt(t *testing.T) {
	w := newWorld(t, 22)
	idle, capturing := w.start("idle", 21, 10), w.start("capturing", 21, 1)
	capturing.WantsLimit = true
	w.wake(capturing)
	ht.Equal(t, "what the other gave", idle.swappedGiB(), 10)
	capturing.WantsLimit, capturing.Holdings[0].Floor, idle.Waiting = false, 21*gib, true
	w.run(time.Minute)
	ht.Equal(t, "whether the other waits", idle.Waiting, true)
	capturing.Holdings[0].Floor = 0
	w.wake(idle)
}

func TestBurstyTenantsThatDoNotFitAreReportedAsThrashing(t *testing.T) {
	w := newWorld(t, 12)
	a, b := w.start("a", 11, 10), w.start("b", 11, 10)
	for range 30 {
		w.wake(a)
		w.wake(b)
	}
	percent, thrashing := w.table.Swapping(w.now, "0")
	ht.Equal(t, fmt.Sprint("whether ", percent, "% is thrashing"), thrashing && percent > 70 && percent <= 100, true)
	w.run(time.Minute)
	percent, thrashing = w.table.Swapping(w.now, "0")
	ht.Equal(t, "the figures a minute later", fmt.Sprint(percent < 1, thrashing), "true false")
}

func TestAWaiterThatCannotLeaveIsServedOutOfOrder(t *testing.T) {
	w := newWorld(t, 24)
	capturing := w.start("capturing", 21, 1)
	capturing.WantsLimit = true
	w.wake(capturing)
	capturing.WantsLimit, capturing.Holdings[0].Floor, capturing.CannotLeave = false, 21*gib, true
	w.add("first", 11, 10).QoS = device.QoSCritical
	w.run(20 * time.Second)
	capturing.Holdings[0].Reserved += gib
	ht.Equal(t, "its wait for more unswappable memory", w.wake(capturing) < time.Second, true)
}
