package scheduler

import (
	"fmt"
	"slices"
)

// Scorer is a strategy for a [Cluster]: it gives each way to place a request a cost, and the lowest
// wins. Ties go to the earliest node, and there to the earliest GPU. String returns its name.
//
// The scorers are [FragmentationAware], [CompactFirst], [LowLoadFirst], and the baselines [Random],
// [FirstFit], [BestFit] and [FGD]. [ScorerOf] makes one of your own [Strategy].
type Scorer interface {
	fmt.Stringer
	rater(*Cluster, *demand) rater
}

// rater rates one request on some of a node's GPUs, which are known to have room.
type rater func(s *nodeState, indices []int) rating

type rating struct {
	cost float64
	// tie breaks equal costs within a node, but not between nodes.
	tie float64
}

func (r rating) beats(other rating) bool {
	return r.cost < other.cost || r.cost == other.cost && r.tie < other.tie
}

// learner is a scorer that observes arriving requests.
type learner interface {
	observe(*Cluster, *demand)
}

// identityAware marks a scorer that may rate nodes or GPUs differently even when their states are identical.
type identityAware interface {
	distinguishesIdentical()
}

// ScorerOf adapts a strategy to a scorer, unless it is one already. A GPU's cost is its rank in the order in which the
// strategy would take all the GPUs that have room. If the strategy fails, they all cost the same.
func ScorerOf(strategy Strategy) Scorer {
	if scorer, ok := strategy.(Scorer); ok {
		return scorer
	}
	return ranking{strategy}
}

type ranking struct{ strategy Strategy }

func (ranking) String() string { return "custom" }

func (ranking) distinguishesIdentical() {}

func (r ranking) rater(c *Cluster, d *demand) rater {
	gpus := slices.DeleteFunc(c.gpus(), func(gpu GPU) bool { return !d.fits(c.stateOf(gpu)) })
	positions := map[*gpuState]int{}
	if ranked, err := r.strategy.SelectGPUs(gpus, len(gpus)); err == nil {
		for place, gpu := range ranked {
			positions[c.stateOf(gpu)] = place
		}
	}
	return func(s *nodeState, indices []int) (r rating) {
		for _, index := range indices {
			r.cost += float64(positions[&s.gpus[index]])
		}
		return r
	}
}
