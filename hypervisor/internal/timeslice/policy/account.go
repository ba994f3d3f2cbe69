package policy

import (
	"math"
	"time"
)

const (
	// guaranteed is the part of a request that earns credit. The rest is what passing the turn costs.
	guaranteed = 0.97
	// An idle tenant saves the credit of savingTime, or leastSaving if that is more.
	savingTime, leastSaving = 100 * time.Millisecond, 10 * time.Millisecond
	// A card's floor rises only this much faster than virtual time does when all have their due. So a
	// tenant that pauses for a moment does not forfeit what a neighbour's long kernel has taken from it.
	floorPace = 1.25
	// No tenant is owed, or owes, more than this.
	mostOwed = 2 * time.Second
	// Work that was queued before there were turns is not charged for, if it ends within pardonTime.
	// Until it has, its tenant gets no turn and no credit.
	pardonTime = time.Second
	// A tenant that sleeps this long has left the queue, and comes back as a newcomer.
	absence = time.Second
)

// account is what a seat has had, and is due.
type account struct {
	// credit is what its request has earned it and it has not used. Above zero, it is within its guarantee.
	credit      time.Duration
	sinceReport time.Duration
	pardonedTo  time.Time
	arrival     int

	// virtual is the time that it has had, divided by its request.
	virtual time.Duration

	// level is its queue under MLFQ. It has used atLevel there, and burst since it last slept.
	level          int
	atLevel, burst time.Duration
	servedAt       time.Time
}

func scaled(d time.Duration, by float64) time.Duration {
	return time.Duration(float64(d) * by)
}

func (s *seat) saving() time.Duration {
	return max(scaled(savingTime, s.Request), leastSaving)
}

// reset starts a seat afresh, when turns begin.
func (s *seat) reset(now time.Time) {
	s.credit, s.virtual, s.pardonedTo = s.saving(), s.card.floor, now.Add(pardonTime)
}

func (s *seat) isPardoned(now time.Time) bool {
	return s.running && now.Before(s.pardonedTo)
}

func (t *Table) wake(s *seat, slept time.Duration) {
	if slept >= absence {
		t.arrivals++
		s.arrival, s.credit = t.arrivals, s.saving()
	}
	t.policy.wake(s, slept)
}

// occupies reports whether a seat is using its card, or keeping others from it.
func (s *seat) occupies() bool {
	return s.running || (s.order.Mode == Go && s.tenant.isRunning())
}

// account charges the time since the last call. Tenants that are on a card together have had equal slices.
func (t *Table) account(now time.Time) {
	passed := min(now.Sub(t.counted), silence)
	t.counted = now
	for _, c := range t.cards {
		if !c.arbitrated {
			continue
		}
		var occupants time.Duration
		for _, s := range c.seats {
			if s.occupies() {
				occupants++
			}
		}
		least, requests := time.Duration(math.MaxInt64), 0.0
		for _, s := range c.seats {
			if !s.isPardoned(now) {
				s.credit = min(s.credit+scaled(passed, guaranteed*s.Request), mostOwed)
			}
			if !s.occupies() {
				s.pardonedTo = time.Time{}
			} else if s.servedAt = now; !s.isPardoned(now) {
				s.sinceReport += passed / occupants
				t.charge(s, passed/occupants)
			}
			if !s.running && !s.waiting && now.Sub(s.activeAt) >= leastSleep {
				s.credit = min(s.credit, s.saving())
			} else {
				least, requests = min(least, s.virtual), requests+s.Request
			}
		}
		if requests > 0 {
			c.floor = max(c.floor, min(least, c.floor+scaled(passed, floorPace/requests)))
		}
	}
}

func (t *Table) charge(s *seat, used time.Duration) {
	s.credit = max(s.credit-used, -mostOwed)
	t.policy.charge(s, used)
}
