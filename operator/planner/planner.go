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
	// nomadSampleSize is how many nodes with room Nomad scores for an allocation that has affinities. A hint at
	// any other goes unseen.
	nomadSampleSize = 100
	// sparesPerSample makes it 99% sure that Nomad's sample has a hinted node.
	sparesPerSample = 5
	maxSpares       = 250
	// maxHints bounds the hints of one group. Nomad places the rest.
	maxHints = 256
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
	c, m := newCapacity(at.Snapshot, at.Promised), newMatcher(ask)
	for _, job := range at.Jobs {
		assessMembers(c, job)
	}
	var free, claimed []*cluster.Site
	for _, site := range at.Sites {
		if _, fits := c.fit(m, site); !fits || ask.DistinctHosts && used[site.ID] {
			continue
		} else if gathering[site.ID] {
			claimed = append(claimed, site)
		} else {
			free = append(free, site)
		}
	}

	steering := Steering{wanted: min(count, maxHints)}
	shards := 0
	if room := len(free) + len(claimed); room > nomadSampleSize {
		shards = min(room*sparesPerSample/nomadSampleSize, maxSpares)
	}
	for _, sites := range [][]*cluster.Site{free, claimed} {
		if len(sites) == 0 || len(steering.Seats) == steering.wanted {
			continue
		}
		if steering.wanted < shards {
			sites, steering.Spares = p.shortlist(c, m, sites, shards)
		}
		steering.scoring = p.score(c, m, sites)
		missing := steering.wanted - len(steering.Seats)
		steering.Seats = append(steering.Seats, steering.scoring.take(missing, ask.DistinctHosts)...)
	}
	chosen := Nodes(steering.Seats)
	steering.Spares = slices.DeleteFunc(steering.Spares, func(spare Seat) bool {
		return slices.Contains(chosen, spare.Node)
	})
	return steering
}

// shortlist deals the sites into heats, and returns the winner of each with its seat there. The best
// of all is among them, and every node is scored only once.
func (p *Planner) shortlist(
	c *capacity, m *matcher, sites []*cluster.Site, shards int,
) (winners []*cluster.Site, placements []Seat) {
	for shard := range min(shards, len(sites)) {
		var candidates []*cluster.Site
		for i := shard; i < len(sites); i += shards {
			identical := func(other *cluster.Site) bool { return c.idleAndIdentical(sites[i], other) }
			if !slices.ContainsFunc(candidates, identical) {
				candidates = append(candidates, sites[i])
			}
		}
		placement, _ := p.score(c, m, candidates).next(true)
		c.release(placement)
		winners = append(winners, c.Site(placement.Node))
		placements = append(placements, placement)
	}
	slices.SortFunc(winners, func(a, b *cluster.Site) int { return cmp.Compare(a.Name, b.Name) })
	return winners, placements
}

func (s *scoring) take(count int, exclusive bool) (placements []Seat) {
	for len(placements) < count {
		placement, ok := s.next(exclusive)
		if !ok {
			break
		}
		placements = append(placements, placement)
	}
	return placements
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
func Nodes(placements []Seat) (ids []string) {
	for _, placement := range placements {
		ids = append(ids, placement.Node)
	}
	return ids
}

// AsksForShares reports whether any of an ask's blocks is for prorata's devices.
func AsksForShares(snapshot *cluster.Snapshot, ask jobspec.Ask) bool {
	return slices.ContainsFunc(ask.Blocks, func(block jobspec.Block) bool {
		return IsShare(snapshot, block.Name)
	})
}
