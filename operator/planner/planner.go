// Package planner makes the operator's decisions: share counts for sizes, placements for ordinary allocations, and the
// order and placement of gangs. It works on snapshots, and does no I/O.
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
	// nomadSampleSize is how many feasible nodes Nomad scores for an allocation that has affinities. A hint at a node
	// outside that sample has no effect.
	nomadSampleSize = 100
	// sparesPerSample is the expected number of hinted nodes in Nomad's sample. Five give a 99% chance of at least one.
	sparesPerSample = 5
	maxSpares       = 250
	// maxHints bounds the allocations of one group that get a hint. Nomad places the rest on its own.
	maxHints = 256
)

// Planner makes placement decisions with a scorer. It is safe for concurrent use.
type Planner struct {
	// mu guards the scorer, which has learned state. It is held for one query at a time, so that a long review of the
	// queue does not block admission.
	mu     sync.Mutex
	scorer scheduler.Scorer
}

// New returns a planner that chooses nodes and GPUs with a scorer. A nil scorer means first fit.
func New(scorer scheduler.Scorer) *Planner { return &Planner{scorer: scorer} }

// Situation is the input to a decision: a snapshot and the assumed placements.
type Situation struct {
	*cluster.Snapshot
	// Promised are the assumed placements: those of allocations that Nomad is about to create.
	Promised []Seat
}

// Steering is the preferred placement of a group's new allocations.
type Steering struct {
	// Seats are the placements. There may be fewer than were requested.
	Seats []Seat
	// Spares are fallback placements, for a cluster so large that Nomad scores only a sample of it.
	Spares []Seat

	scoring *scoring
	wanted  int
}

// Steer chooses placements for count more allocations of a group. It uses the nodes in gathering, which a waiting gang
// needs, only as a last resort. For a group with distinct hosts it skips the nodes in used.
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

// shortlist shards the nodes, and returns the best node of each shard with its placement. The overall best is among
// them, and each node is scored only once.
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

// Learn records a steering's requests in the scorer's workload mix. Call it for a real submission, and not for a plan.
// Swappable requests are left out, since no room has to be kept for them among the guaranteed shares.
func (p *Planner) Learn(steering Steering) {
	if s := steering.scoring; s != nil && s.cluster != nil && !s.swappable {
		p.mu.Lock()
		defer p.mu.Unlock()
		for range steering.wanted {
			s.cluster.Observe(s.request)
		}
	}
}

// Nodes returns the node ID of each placement.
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
