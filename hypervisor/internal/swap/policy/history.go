package policy

import (
	"time"

	"github.com/prorata-gpu/prorata/device"
)

const (
	// A busy tenant keeps its memory for sliceFactor times as long as it took to swap it in, within these bounds.
	sliceFactor        = 10
	minSlice, maxSlice = 5 * time.Second, 2 * time.Minute
	// A waiter with a higher QoS cuts that short.
	shortSliceFactor = 2
	minShortSlice    = 250 * time.Millisecond

	// agingStep is how long a wait takes to count as one more level of QoS.
	agingStep = 30 * time.Second

	// stuckAfter is how long a tenant that owes room may show no progress. It is then the last victim for a while.
	stuckAfter  = 5 * time.Second
	distrustFor = time.Minute
)

// history is what the policy remembers of one tenant.
type history struct {
	waitingSince time.Time
	exchange     exchange
	timeSlice    timeSlice

	// progress is where a swap-out stood at progressAt, which is zero while the tenant owes nothing.
	progress   progress
	progressAt time.Time
	stuckAt    time.Time
}

// exchange is the swapping that makes room for a tenant and brings it in.
type exchange struct {
	began time.Time
	// The tenant's time slice goes on afterwards if it had one, and it gets none if it has passed the queue.
	duringSlice, passedQueue bool
}

func (e exchange) isUnderWay() bool { return !e.began.IsZero() }

// timeSlice is the time for which a busy tenant keeps its memory.
type timeSlice struct {
	began time.Time
	cost  time.Duration
}

type progress struct{ owed, hostBytes uint64 }

// observe brings the history up to date, and returns the exchange that has just ended, if any.
func (m *member) observe(now time.Time) (ended span) {
	if current := (progress{m.owed(), m.HostBytes}); current.owed == 0 {
		m.progressAt = time.Time{}
	} else if m.progressAt.IsZero() || current.owed < m.progress.owed || current.hostBytes > m.progress.hostBytes {
		m.progress, m.progressAt = current, now
	} else {
		m.progress.owed = current.owed
	}
	if m.isStuck(now) {
		m.stuckAt = now
	}

	if !m.isShort() {
		m.waitingSince = time.Time{}
	} else if m.waitingSince.IsZero() {
		m.waitingSince = now
	}
	if !m.exchange.isUnderWay() || m.Waiting && !m.SwapOut {
		return span{}
	}
	ended = span{m.exchange.began, now}
	took := now.Sub(m.exchange.began)
	if m.exchange.duringSlice {
		m.timeSlice = timeSlice{m.timeSlice.began.Add(took), m.timeSlice.cost + took}
	} else if !m.exchange.passedQueue {
		m.timeSlice = timeSlice{now, took}
	}
	m.exchange = exchange{}
	return ended
}

func (m *member) beginExchange(now time.Time, passesQueue bool) {
	if !m.exchange.isUnderWay() {
		m.exchange = exchange{now, m.hasSlice(now, m.QoS.Level()), passesQueue}
	}
}

// hasSlice reports whether a busy tenant keeps its memory from a waiter of some QoS.
func (m *member) hasSlice(now time.Time, contending device.QoS) bool {
	length := max(sliceFactor*m.timeSlice.cost, minSlice)
	if contending > m.QoS.Level() {
		length = max(shortSliceFactor*m.timeSlice.cost, minShortSlice)
	}
	return !m.timeSlice.began.IsZero() && now.Sub(m.timeSlice.began) < min(length, maxSlice)
}

// urgency grows with the wait, so that no tenant starves.
func (m *member) urgency(now time.Time) int {
	return int(m.QoS.Level()) + int(now.Sub(m.waitingSince)/agingStep)
}

func (h *history) isStuck(now time.Time) bool {
	return !h.progressAt.IsZero() && now.Sub(h.progressAt) >= stuckAfter
}

func (h *history) wasStuckLately(now time.Time) bool {
	return !h.stuckAt.IsZero() && now.Sub(h.stuckAt) < distrustFor
}
