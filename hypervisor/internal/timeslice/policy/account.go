package policy

import (
	"math"
	"time"
)

const (
	// creditRate is the part of a request that earns credit. The rest is what switching between tenants costs.
	creditRate = 0.97
	// An idle tenant's bucket holds the credit of burstTime, or minBurst if that is more.
	burstTime, minBurst = 100 * time.Millisecond, 10 * time.Millisecond
	// A GPU's minVruntime rises only this much faster than virtual runtime does when all have their due. So a tenant
	// that pauses for a moment does not forfeit what a neighbour's long kernel has taken from it.
	minVruntimeRate = 1.25
	// No tenant is owed, or owes, more than maxDebt.
	maxDebt = 2 * time.Second
	// Work that was queued before time-slicing began is not charged for, if it ends within unchargedFor. Until it
	// has, its tenant gets no time slice and no credit.
	unchargedFor = time.Second
	// A tenant that sleeps for dequeueAfter has left the queue, and comes back as a new arrival.
	dequeueAfter = time.Second
)

// account is what an entity has had, and is due.
type account struct {
	// credit is a token bucket that fills at the rate of its request. Above zero, it is within its guarantee.
	credit         time.Duration
	sinceReport    time.Duration
	unchargedUntil time.Time
	arrival        int

	// vruntime is the time that it has had, divided by its request.
	vruntime time.Duration

	// level is its queue under MLFQ, and burst what it has used since it last slept.
	level              int
	usedAtLevel, burst time.Duration
	servedAt           time.Time
}

func scaled(d time.Duration, by float64) time.Duration {
	return time.Duration(float64(d) * by)
}

func (e *entity) maxIdleCredit() time.Duration {
	return max(scaled(burstTime, e.Request), minBurst)
}

// reset starts an account afresh, when time-slicing begins or ends.
func (e *entity) reset(now time.Time) {
	e.credit, e.vruntime, e.unchargedUntil = e.maxIdleCredit(), e.gpu.minVruntime, now.Add(unchargedFor)
}

func (e *entity) isUncharged(now time.Time) bool {
	return e.running && now.Before(e.unchargedUntil)
}

func (t *Table) wake(e *entity, slept time.Duration) {
	if slept >= dequeueAfter {
		t.arrivals++
		e.arrival, e.credit = t.arrivals, e.maxIdleCredit()
	}
	t.policy.wake(e, slept)
}

// occupies reports whether an entity is using its GPU, or keeping others from it.
func (e *entity) occupies() bool {
	return e.running || (e.order.Mode == Run && e.tenant.isRunning())
}

// chargeElapsed charges the time since the last call, by the hypervisor's own clock.
func (t *Table) chargeElapsed(now time.Time) {
	elapsed := min(now.Sub(t.lastCharged), reportTimeout)
	t.lastCharged = now
	for _, g := range t.gpus {
		if g.timeSliced {
			t.chargeGPU(g, now, elapsed)
		}
	}
}

// chargeGPU divides the time evenly among the tenants that were on a GPU together, as the driver does.
func (t *Table) chargeGPU(g *gpu, now time.Time, elapsed time.Duration) {
	var occupants time.Duration
	for _, e := range g.entities {
		if e.occupies() {
			occupants++
		}
	}
	minVruntime, requests := time.Duration(math.MaxInt64), 0.0
	for _, e := range g.entities {
		if !e.isUncharged(now) {
			e.credit = min(e.credit+scaled(elapsed, creditRate*e.Request), maxDebt)
		}
		if e.occupies() {
			e.servedAt = now
			if !e.isUncharged(now) {
				e.sinceReport += elapsed / occupants
				t.charge(e, elapsed/occupants)
			}
		} else {
			e.unchargedUntil = time.Time{}
		}
		if !e.running && !e.waiting && now.Sub(e.activeAt) >= minSleep {
			e.credit = min(e.credit, e.maxIdleCredit())
		} else {
			minVruntime = min(minVruntime, e.vruntime)
			requests += e.Request
		}
	}
	if requests > 0 {
		g.minVruntime = max(g.minVruntime, min(minVruntime, g.minVruntime+scaled(elapsed, minVruntimeRate/requests)))
	}
}

func (t *Table) charge(e *entity, used time.Duration) {
	e.credit = max(e.credit-used, -maxDebt)
	t.policy.charge(e, used)
}
