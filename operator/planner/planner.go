// Package planner decides where the operator puts things: share counts for sizes, seats for ordinary
// allocations, and the order and places of gangs. It works on snapshots, and does no I/O.
package planner

import (
	"cmp"
	"slices"
	"sync"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/scheduler"
)

const (
	// sampled is how many nodes with room Nomad scores for an allocation that has affinities. A hint at
	// any other goes unseen.
	sampled = 100
	// sparesPerSample makes it 99% sure that Nomad's sample has a hinted node.
	sparesPerSample = 5
	mostSpares      = 250
	// mostSeats bounds the hints of one group. Nomad places the rest.
	mostSeats = 256
)

// Planner is safe for concurrent use.
type Planner struct {
	// mu guards the scorer, which learns. It is held for one question at a time, so that a long review
	// of the queue does not hold up admission.
	mu     sync.Mutex
	scorer scheduler.Scorer
}

// New returns a planner that chooses nodes and cards with a scorer, or with none by first fit.
func New(scorer scheduler.Scorer) *Planner { return &Planner{scorer: scorer} }

// Situation is what a decision has to go by.
type Situation struct {
	*cluster.Snapshot
	// Promised are the seats of allocations that Nomad is about to place.
	Promised []Seat
}

// Steering is where to send a group's allocations.
type Steering struct {
	// Seats may be fewer than were wanted.
	Seats []Seat
	// Spares are other good ones, for a cluster so large that Nomad looks at only some of it.
	Spares []Seat

	scoring *scoring
	wanted  int
}

// Steer finds seats for so many more allocations of a group. It leaves alone, if it can, the nodes
// that a gang is gathering, and those in used for a group that wants distinct hosts.
func (p *Planner) Steer(at Situation, ask jobspec.Ask, count int, gathering, used map[string]bool) Steering {
	l, n := newLedger(at.Snapshot, at.Promised), newNeed(ask)
	for _, job := range at.Jobs {
		assess(l, job)
	}
	var free, claimed []*cluster.Site
	for _, site := range at.Sites {
		if _, fits := l.fit(n, site); !fits || ask.DistinctHosts && used[site.ID] {
			continue
		} else if gathering[site.ID] {
			claimed = append(claimed, site)
		} else {
			free = append(free, site)
		}
	}

	steering := Steering{wanted: min(count, mostSeats)}
	heats := 0
	if room := len(free) + len(claimed); room > sampled {
		heats = min(room*sparesPerSample/sampled, mostSpares)
	}
	for _, sites := range [][]*cluster.Site{free, claimed} {
		if len(sites) == 0 || len(steering.Seats) == steering.wanted {
			continue
		}
		if steering.wanted < heats {
			sites, steering.Spares = p.shortlist(l, n, sites, heats)
		}
		steering.scoring = p.score(l, n, sites)
		steering.Seats = append(steering.Seats, steering.scoring.take(steering.wanted-len(steering.Seats), ask.DistinctHosts)...)
	}
	chosen := Nodes(steering.Seats)
	steering.Spares = slices.DeleteFunc(steering.Spares, func(spare Seat) bool { return slices.Contains(chosen, spare.Node) })
	return steering
}

// shortlist deals the sites into heats, and returns the winner of each with its seat there. The best
// of all is among them, and every node is scored only once.
func (p *Planner) shortlist(l *ledger, n *need, sites []*cluster.Site, heats int) (winners []*cluster.Site, seats []Seat) {
	for heat := range min(heats, len(sites)) {
		var runners []*cluster.Site
		for i := heat; i < len(sites); i += heats {
			if !slices.ContainsFunc(runners, func(other *cluster.Site) bool { return l.idleTwins(sites[i], other) }) {
				runners = append(runners, sites[i])
			}
		}
		seat, _ := p.score(l, n, runners).next(true)
		l.give(seat)
		winners, seats = append(winners, l.Site(seat.Node)), append(seats, seat)
	}
	slices.SortFunc(winners, func(a, b *cluster.Site) int { return cmp.Compare(a.Name, b.Name) })
	return winners, seats
}

func (s *scoring) take(count int, alone bool) (seats []Seat) {
	for len(seats) < count {
		seat, ok := s.next(alone)
		if !ok {
			break
		}
		seats = append(seats, seat)
	}
	return seats
}

// Learn tells the scorer that the allocations were really asked for, and not only planned.
func (p *Planner) Learn(steering Steering) {
	if s := steering.scoring; s != nil && s.cluster != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		for range steering.wanted {
			s.cluster.Observe(s.request)
		}
	}
}

// Nodes returns the IDs of some seats' nodes.
func Nodes(seats []Seat) (ids []string) {
	for _, seat := range seats {
		ids = append(ids, seat.Node)
	}
	return ids
}

// AsksForShares reports whether any of an ask's blocks is for prorata's devices.
func AsksForShares(snapshot *cluster.Snapshot, ask jobspec.Ask) bool {
	return slices.ContainsFunc(ask.Blocks, func(block jobspec.Block) bool { return IsShare(snapshot, block.Name) })
}
