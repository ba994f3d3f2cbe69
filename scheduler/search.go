package scheduler

import (
	"cmp"
	"slices"
)

// choice is a rated way to place a request.
type choice struct {
	state   *nodeState
	indices []int
	spread  Spread
	rating
}

// compare ranks the choices of different nodes.
func (c choice) compare(other choice) int {
	if c.spread != other.spread {
		return c.spread.compare(other.spread)
	}
	return cmp.Compare(c.cost, other.cost)
}

// search finds the best GPUs on each node for one request.
type search struct {
	*Cluster
	demand *demand
	rate   rater
	// skipIdentical allows rating only one of the GPUs that are in the same state.
	skipIdentical bool
}

func (c *Cluster) search(d *demand) *search {
	return &search{Cluster: c, demand: d, rate: c.scorer.rater(c, d)}
}

// best returns a node's best choice among the GPUs that have room. The result may alias indices.
func (x *search) best(s *nodeState, indices []int) (best choice, ok bool) {
	switch x.demand.Count {
	case 0:
		return choice{state: s, rating: x.rate(s, nil)}, true
	case 1:
		for i, index := range indices {
			if x.skipIdentical && !s.hasTopology && i > 0 && s.gpus[index] == s.gpus[indices[i-1]] {
				continue
			}
			if r := x.rate(s, indices[i:i+1]); i == 0 || x.prefers(s, index, r, best.indices[0], best.rating) {
				best = choice{state: s, indices: indices[i : i+1], rating: r}
			}
		}
		return best, true
	default:
		return x.bestSet(s, indices)
	}
}

// all returns a node's choices, best first.
func (x *search) all(s *nodeState, indices []int) []choice {
	if x.demand.Count == 1 {
		return x.ranked(s, indices)
	}
	if best, ok := x.best(s, indices); ok {
		return []choice{best}
	}
	return nil
}

// ranked rates each GPU alone.
func (x *search) ranked(s *nodeState, indices []int) []choice {
	choices := make([]choice, len(indices))
	for i := range indices {
		choices[i] = choice{state: s, indices: indices[i : i+1], rating: x.rate(s, indices[i:i+1])}
	}
	slices.SortStableFunc(choices, func(a, b choice) int {
		if x.prefers(s, a.indices[0], a.rating, b.indices[0], b.rating) {
			return -1
		} else if x.prefers(s, b.indices[0], b.rating, a.indices[0], a.rating) {
			return 1
		}
		return 0
	})
	return choices
}

// prefers reports whether GPU a is a better choice than GPU b. Of two that rate the same it takes the one with fewer
// idle neighbours, which leaves well-connected sets whole.
func (x *search) prefers(s *nodeState, a int, ofA rating, b int, ofB rating) bool {
	return ofA.beats(ofB) || s.hasTopology && ofA == ofB && x.idleNeighbours(s, a) < x.idleNeighbours(s, b)
}
