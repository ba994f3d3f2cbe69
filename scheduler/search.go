package scheduler

import (
	"cmp"
	"slices"
)

// choice is a rated way to place a request.
type choice struct {
	site   *site
	cards  []int
	spread Spread
	rating
}

// compare ranks the choices of different sites.
func (c choice) compare(other choice) int {
	if c.spread != other.spread {
		return c.spread.compare(other.spread)
	}
	return cmp.Compare(c.cost, other.cost)
}

// search finds the best cards on each site for one request.
type search struct {
	*Cluster
	demand *demand
	rate   rater
	// skipTwins allows rating only one of the cards that are in the same state.
	skipTwins bool
}

func (c *Cluster) search(d *demand) *search {
	return &search{Cluster: c, demand: d, rate: c.scorer.rater(c, d)}
}

// best returns a site's best choice among cards that have room. It may share memory with cards.
func (x *search) best(s *site, cards []int) (best choice, ok bool) {
	switch x.demand.Count {
	case 0:
		return choice{site: s, rating: x.rate(s, nil)}, true
	case 1:
		for i, at := range cards {
			if x.skipTwins && !s.wired && i > 0 && s.cards[at] == s.cards[cards[i-1]] {
				continue
			}
			if r := x.rate(s, cards[i:i+1]); i == 0 || x.prefers(s, at, r, best.cards[0], best.rating) {
				best = choice{site: s, cards: cards[i : i+1], rating: r}
			}
		}
		return best, true
	default:
		return x.bestSet(s, cards)
	}
}

// all returns a site's choices, best first.
func (x *search) all(s *site, cards []int) []choice {
	if x.demand.Count == 1 {
		return x.ranked(s, cards)
	}
	if best, ok := x.best(s, cards); ok {
		return []choice{best}
	}
	return nil
}

// ranked rates each card alone.
func (x *search) ranked(s *site, cards []int) []choice {
	choices := make([]choice, len(cards))
	for i := range cards {
		choices[i] = choice{site: s, cards: cards[i : i+1], rating: x.rate(s, cards[i:i+1])}
	}
	slices.SortStableFunc(choices, func(a, b choice) int {
		if x.prefers(s, a.cards[0], a.rating, b.cards[0], b.rating) {
			return -1
		} else if x.prefers(s, b.cards[0], b.rating, a.cards[0], a.rating) {
			return 1
		}
		return 0
	})
	return choices
}

// prefers reports whether card a is a better choice than card b. Of two that rate the same it takes
// the one with fewer idle neighbours, which leaves well-connected sets whole.
func (x *search) prefers(s *site, a int, ofA rating, b int, ofB rating) bool {
	return ofA.beats(ofB) || s.wired && ofA == ofB && x.idleNeighbours(s, a) < x.idleNeighbours(s, b)
}
