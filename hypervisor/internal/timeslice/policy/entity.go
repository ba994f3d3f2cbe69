package policy

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
)

const (
	// reportPeriod is how often a process that has work reports. One that is silent for reportTimeout counts as idle.
	reportPeriod  = 50 * time.Millisecond
	reportTimeout = 5 * reportPeriod
	// A tenant that has not begun to use its time slice within startTimeout loses it.
	startTimeout = 10 * time.Millisecond
	// To a policy, a shorter pause than minSleep is no sleep.
	minSleep = 500 * time.Microsecond
	// A tenant is a contender for so long after its last work. One with a high QoS is for longer, so that the GPU is
	// still time-sliced when it is back.
	contenderFor, urgentContenderFor = 2 * time.Second, 10 * time.Second

	// A time slice can pass only as fast as the work in flight ends. A narrow window wakes the tenant more often.
	wideWindow, narrowWindow = 4 * time.Millisecond, 400 * time.Microsecond
)

// processState is what a process last reported.
type processState struct {
	running, waiting bool
	load             float64
	reportedAt       time.Time
}

// entity is what is scheduled: a tenant on one GPU.
type entity struct {
	Place
	Terms
	tenant *tenant
	gpu    *gpu

	processes map[int]*processState
	// These are aggregated over the processes.
	running, waiting bool
	load             float64
	// When it last had work, and last came back from having none.
	activeAt, wokeAt time.Time

	order     Order
	orderedAt time.Time

	account
}

func (e *entity) record(now time.Time, process int, report Report) {
	p := e.processes[process]
	if p == nil {
		p = &processState{}
		e.processes[process] = p
	}
	p.running, p.waiting, p.reportedAt = report.Running, report.Waiting, now
	if report.Load != nil {
		p.load = *report.Load
	}
}

// aggregate brings the entity up to date with its processes, and says whether it has just come back from a sleep.
func (e *entity) aggregate(now time.Time) (slept time.Duration, woke bool) {
	// An uncontended tenant reports nothing, so it must be taken to have work.
	if e.running || e.waiting || (e.order.Mode == Uncontended && !e.activeAt.IsZero()) {
		e.activeAt = now
	}
	missedStart := e.order.Mode == Run && e.waiting && !e.running && now.Sub(e.orderedAt) >= startTimeout
	e.running, e.waiting, e.load = false, false, 0
	for _, p := range e.processes {
		if now.Sub(p.reportedAt) >= reportTimeout || (missedStart && p.reportedAt.Before(now)) {
			*p = processState{}
		}
		e.running = e.running || p.running
		e.waiting = e.waiting || p.waiting
		e.load = min(e.load+p.load, 1)
	}
	// Without time-slicing, only the load shows work that comes and goes between reports.
	if !e.running && !e.waiting && !e.activeAt.IsZero() && (e.load == 0 || e.gpu.timeSliced) {
		return 0, false
	}
	slept = now.Sub(e.activeAt)
	e.activeAt = now
	if slept > 0 {
		e.wokeAt = now
	}
	return slept, slept >= minSleep
}

func (e *entity) isContender(now time.Time) bool {
	if e.QoS.Level() >= device.QoSHigh {
		return now.Sub(e.activeAt) < urgentContenderFor
	}
	return now.Sub(e.activeAt) < contenderFor
}

// mayPreempt reports whether an entity that wakes may start before the holder's work is over. A tenant with a
// compute limit would be charged for that work too, so it does only if its QoS is the higher.
func (e *entity) mayPreempt(holder *entity) bool {
	return !e.Capped || e.QoS.Level() > holder.QoS.Level()
}

// dueOrder returns the order that an entity should have now.
func (e *entity) dueOrder(now time.Time) Order {
	contendsWithIt := func(other *entity) bool { return other != e && other.isContender(now) }
	mayWakeAndPreempt := func(other *entity) bool {
		return contendsWithIt(other) && !other.running && !other.waiting && other.mayPreempt(e)
	}
	all := e.gpu.entities
	switch {
	case !e.gpu.timeSliced && len(all) > 1 && (!e.isContender(now) || slices.ContainsFunc(all, contendsWithIt)):
		return Order{Mode: Metered}
	case !e.gpu.timeSliced:
		return Order{Mode: Uncontended}
	case e.gpu.holder != e.tenant || e.tenant.sliceStart.IsZero():
		return Order{Mode: Wait}
	case slices.ContainsFunc(all, mayWakeAndPreempt):
		return Order{Run, narrowWindow}
	default:
		return Order{Run, wideWindow}
	}
}

// nextDecision returns how long an entity can go without one, or zero for ever.
func (e *entity) nextDecision(now time.Time) time.Duration {
	const minInterval = 4 * time.Millisecond
	holder := e.gpu.holder
	switch {
	case e.order.Mode == Run && e.waiting && !e.running:
		return startTimeout
	case e.order.Mode == Wait && e.waiting && holder != nil:
		return max(min(holder.sliceStart.Add(holder.quantum).Sub(now), reportPeriod), minInterval)
	case e.gpu.timeSliced || (e.order.Mode == Metered && e.isContender(now)):
		return reportPeriod
	default:
		return 0
	}
}
