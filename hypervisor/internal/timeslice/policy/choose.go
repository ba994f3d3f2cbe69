package policy

import (
	"slices"
	"time"
)

const (
	// drainTime is the longest that a tenant waits for the last one's work to end. After that they
	// share the card in the driver's slices: a kernel cannot be stopped.
	drainTime = 100 * time.Millisecond
	// A tenant's turn includes every card on which it has had work within gangMemory.
	gangMemory = 200 * time.Millisecond
	// gangQuantum is the least turn of a tenant on several cards, whose ranks take a while to come to rest.
	gangQuantum = 50 * time.Millisecond
)

type tenant struct {
	name  string
	seats []*seat

	// began is when its turn did. It is zero while the last holder's work drains.
	began   time.Time
	quantum time.Duration
	// drainBy is when others stop waiting for the work of its last turn.
	drainBy time.Time
}

func (t *tenant) isRunning() bool {
	return slices.ContainsFunc(t.seats, func(s *seat) bool { return s.card.arbitrated && s.running })
}

// wantsTurn is also true of a tenant that has just begun unasked, as a new one does.
func (t *tenant) wantsTurn(now time.Time) bool {
	return slices.ContainsFunc(t.seats, func(s *seat) bool {
		return s.card.arbitrated && !s.isPardoned(now) && (s.waiting || (s.running && (s.card.holder == t || s.wokeAt.Equal(now))))
	})
}

func (s *seat) inPlay(now time.Time) bool {
	return s.card.arbitrated && now.Sub(s.activeAt) < gangMemory
}

// bid is a tenant that wants a turn, on all of these seats at once.
type bid struct {
	tenant *tenant
	seats  []*seat
	// rank is the worst of theirs, so that it takes from no card's tenants more than it is due there.
	rank rank
	woke bool
}

func (t *Table) bids(now time.Time) (bids []bid) {
	for _, each := range t.tenants {
		if !each.wantsTurn(now) {
			continue
		}
		b := bid{tenant: each}
		for _, s := range each.seats {
			if !s.inPlay(now) {
				continue
			}
			if r := t.policy.rank(s, now); len(b.seats) == 0 || r.compare(b.rank) > 0 {
				b.rank = r
			}
			b.seats = append(b.seats, s)
		}
		b.woke = !slices.ContainsFunc(b.seats, func(s *seat) bool { return !s.wokeAt.Equal(now) && (s.running || s.waiting) })
		bids = append(bids, b)
	}
	slices.SortStableFunc(bids, func(a, b bid) int { return a.rank.compare(b.rank) })
	return bids
}

// isBlocked reports whether another tenant's turn on one of the cards has yet to run its course. One
// that has just woken need not wait for that.
func (b bid) isBlocked(now time.Time) bool {
	return !b.woke && slices.ContainsFunc(b.seats, func(s *seat) bool {
		holder := s.card.holder
		return holder != nil && holder != b.tenant && holder.wantsTurn(now) &&
			(holder.began.IsZero() || now.Sub(holder.began) < holder.quantum)
	})
}

// isClear reports whether the work of earlier turns is out of a bid's way.
func (b bid) isClear(now time.Time) bool {
	for _, s := range b.seats {
		for _, other := range s.card.seats {
			draining := other != s && other.inPlay(now) && other.tenant.isRunning() && now.Before(other.tenant.drainBy)
			if draining && (!b.woke || !s.mayCutIn(other)) {
				return false
			}
		}
	}
	return true
}

// choose gives each card to the best bid that can have all of its cards.
func (t *Table) choose(now time.Time) {
	winners := map[*card]*tenant{}
	var won []bid
	for _, b := range t.bids(now) {
		if b.isBlocked(now) || slices.ContainsFunc(b.seats, func(s *seat) bool { return winners[s.card] != nil }) {
			continue
		}
		for _, s := range b.seats {
			winners[s.card] = b.tenant
		}
		won = append(won, b)
	}
	for _, each := range t.tenants {
		each.giveWay(now, winners)
	}
	for _, b := range won {
		t.seatWinner(now, b)
	}
}

// giveWay ends a turn that another has won. An idle tenant keeps it until then, which spares it asking again.
func (t *tenant) giveWay(now time.Time, winners map[*card]*tenant) {
	var holds, won, lost bool
	for _, s := range t.seats {
		winner := winners[s.card]
		holds, won = holds || s.card.holder == t, won || winner == t
		lost = lost || (s.card.holder == t && winner != nil && winner != t)
	}
	if !holds {
		t.began = time.Time{}
		return
	}
	if !lost && (won || !t.wantsTurn(now)) {
		return
	}
	for _, s := range t.seats {
		if s.card.holder == t && winners[s.card] != t {
			s.card.holder = nil
		}
	}
	if !won {
		t.began, t.drainBy = time.Time{}, now.Add(drainTime)
	}
}

func (t *Table) seatWinner(now time.Time, b bid) {
	winner := b.tenant
	for _, s := range b.seats {
		s.card.holder = winner
	}
	starts := (winner.began.IsZero() || b.woke) && b.isClear(now)
	if starts {
		winner.began, winner.quantum = now, t.policy.quantum(b.seats[0])
		if len(b.seats) > 1 {
			winner.quantum = max(winner.quantum, gangQuantum)
		}
	}
	// A tenant that wins while it is beyond its guarantee has spare time, for which it owes nothing.
	if starts || (!winner.began.IsZero() && now.Sub(winner.began) >= winner.quantum) {
		for _, s := range b.seats {
			s.credit = max(s.credit, 0)
		}
	}
}
