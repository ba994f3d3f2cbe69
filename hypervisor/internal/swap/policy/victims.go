package policy

import (
	"cmp"
	"slices"
	"time"
)

// minIdle is how long a tenant must have had no work to count as idle.
const minIdle = 200 * time.Millisecond

// cost ranks the ways to get room, from the cheapest.
type cost int

const (
	unused  cost = iota // room that a tenant may use and does not
	frozen              // the tenant could not run anyway
	copied              // no copy is needed
	waiting             // the tenant cannot run until it gets more
	idle
	busy
	unreliable // the tenant was stuck lately
)

// offer is room that one tenant could be told to give up.
type offer struct {
	from    *member
	holding *Holding
	bytes   uint64
	cost    cost
}

// eligibility reports whether a tenant may be told to give up room of some cost.
type eligibility func(*member, cost) bool

func anyTenant(*member, cost) bool { return true }

func (m *member) isIdle() bool { return m.IdleFor >= minIdle && !m.Waiting }

func (m *member) evictionCost(now time.Time) cost {
	switch {
	case m.wasStuckLately(now):
		return unreliable
	case m.Frozen:
		return frozen
	case m.isIdle() && m.Copied:
		return copied
	case m.isShort():
		return waiting
	case m.isIdle():
		return idle
	}
	return busy
}

// victimsFor returns who may be swapped out for a waiter. A busy tenant is safe while it is being swapped in and for
// its time slice, and from any waiter that is passing the queue.
func (r *round) victimsFor(w *member, passes bool) eligibility {
	return func(m *member, c cost) bool {
		switch {
		case m.isEntering():
			return false
		case m.Frozen || m.isShort() || m.isIdle():
			return true
		}
		return !m.hasSlice(r.now, w.QoS.Level()) && (c == unused || !passes)
	}
}

// offers returns the room that some tenants could give up on a device: the cheapest first, then that of the lowest
// QoS, of the longest idle, and of the longest resident.
func (r *round) offers(device string, members []*member, eligible eligibility) (offers []offer) {
	for _, m := range members {
		h := m.on(device)
		if h == nil || m.isStuck(r.now) {
			continue
		}
		for _, o := range []offer{
			{m, h, h.slack(), unused},
			{m, h, h.reclaimable() - h.slack(), m.evictionCost(r.now)},
		} {
			if o.bytes > 0 && eligible(m, o.cost) {
				offers = append(offers, o)
			}
		}
	}
	slices.SortStableFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.from.QoS.Level(), b.from.QoS.Level()),
			cmp.Compare(b.from.IdleFor, a.from.IdleFor), a.from.timeSlice.began.Compare(b.from.timeSlice.began))
	})
	return offers
}

// reclaim lowers resident limits, by no more than some bytes in all.
func (r *round) reclaim(offers []offer, bytes uint64) {
	for _, o := range offers {
		taken := min(o.bytes, bytes)
		if taken == 0 {
			return
		}
		o.holding.limitRoomTo(o.holding.allowedRoom() - taken)
		bytes -= taken
		if o.cost != unused {
			o.from.timeSlice, o.from.exchange = timeSlice{}, exchange{}
		}
	}
}
