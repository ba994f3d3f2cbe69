package scheduler

import (
	"math"
	"math/rand/v2"
)

// FirstFit takes the earliest node that has room, and its earliest GPU.
type FirstFit struct{}

func (FirstFit) String() string { return "first-fit" }

func (FirstFit) rater(*Cluster, *demand) rater {
	return func(*nodeState, []int) rating { return rating{} }
}

// BestFit takes the node that has the least left afterwards, and its tightest GPU. It follows the baseline of the paper
// that [FGD] comes from: what is left is the mean of the free CPU as a fraction of 128 cores and the free GPUs as a
// fraction of 8, truncated to a whole score out of 100.
type BestFit struct{}

func (BestFit) String() string { return "best-fit" }

func (BestFit) rater(c *Cluster, d *demand) rater {
	return func(s *nodeState, indices []int) (r rating) {
		var gpus float64
		for _, state := range s.gpus {
			gpus += c.scales[state.kind].part(state.free)
		}
		for _, index := range indices {
			state := s.gpus[index]
			gpus -= c.scales[state.kind].part(d.needs[state.kind])
			r.tie += c.scales[state.kind].part(state.free)
		}
		left := (float64(s.free.CPU-d.Host.CPU)/128_000 + gpus/8) / 2
		r.cost = -math.Floor((1-left)*100 + 1e-9)
		return r
	}
}

// Random picks a random node that has room, and then random GPUs. The choice depends only on the seed and on how many
// requests have been observed.
type Random struct {
	seed, arrivals uint64
}

// NewRandom returns a random scorer with a seed.
func NewRandom(seed int64) *Random {
	return &Random{seed: uint64(seed)}
}

func (*Random) String() string { return "random" }

func (*Random) distinguishesIdentical() {}

func (r *Random) observe(*Cluster, *demand) { r.arrivals++ }

func (r *Random) rater(_ *Cluster, _ *demand) rater {
	round := rand.NewPCG(r.seed, r.arrivals).Uint64()
	draw := func(node, gpu int) float64 {
		return float64(rand.NewPCG(round+uint64(node)*0x9e3779b97f4a7c15, round^uint64(gpu)).Uint64()>>11) / (1 << 53)
	}
	return func(s *nodeState, indices []int) rating {
		drawn := rating{cost: draw(int(s.order), -1)}
		for _, index := range indices {
			drawn.tie += draw(int(s.order), index)
		}
		return drawn
	}
}
