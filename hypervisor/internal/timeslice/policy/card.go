package policy

import (
	"slices"
	"time"
)

// A card is contended once it has two rivals and their load has been high for a time, and until it has
// been low for longer. The load is what they want between them, and so may be above 1.
const (
	highLoad, highFor = 0.8, 100 * time.Millisecond
	lowLoad, lowFor   = 0.5, time.Second
)

type card struct {
	device string
	seats  []*seat

	contended bool
	doubted   time.Time // since when the load has spoken for a change
	// arbitrated is also true of a card that is in step with a contended one.
	arbitrated bool
	holder     *tenant
	// floor follows the least virtual time among the seats that have work. It never falls.
	floor time.Duration
}

func (c *card) weigh(now time.Time) {
	var load float64
	var rivals int
	for _, s := range c.seats {
		if load += s.load; s.isRival(now) {
			rivals++
		}
	}
	doubt, patience := load >= highLoad, highFor
	if c.contended {
		doubt, patience = load < lowLoad, lowFor
	}
	switch {
	case rivals < 2:
		c.contended, c.doubted = false, time.Time{}
	case !doubt:
		c.doubted = time.Time{}
	case c.doubted.IsZero():
		c.doubted = now
	case now.Sub(c.doubted) >= patience:
		c.contended, c.doubted = !c.contended, time.Time{}
	}
}

// engage starts and stops the taking of turns. A tenant that takes them on one card does on all that
// it is using, or its kernels on the others would spin while they waited.
func (t *Table) engage(now time.Time) {
	contends := func(s *seat) bool { return s.card.contended && s.isRival(now) }
	inStep := func(s *seat) bool { return s.isRival(now) && slices.ContainsFunc(s.tenant.seats, contends) }
	for _, c := range t.cards {
		was := c.arbitrated
		if c.arbitrated = slices.ContainsFunc(c.seats, inStep); c.arbitrated == was {
			continue
		}
		c.holder = nil
		for _, s := range c.seats {
			s.tenant.drainBy = now.Add(drainTime)
			s.reset(now)
			t.policy.wake(s, time.Hour)
		}
	}
}
