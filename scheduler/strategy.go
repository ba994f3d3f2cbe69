package scheduler

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

// ErrTooFewGPUs means that there are fewer candidates than were asked for.
var ErrTooFewGPUs = errors.New("too few GPUs to choose from")

// Strategy picks among GPUs that can all take a request.
type Strategy interface {
	// SelectGPUs returns count of the GPUs, best first. It does not change its input.
	SelectGPUs(gpus []GPU, count int) ([]GPU, error)
}

// CompactFirst fills the fullest GPUs first, which keeps others whole for large requests. It
// prefers the least free memory, then the fewest free TFLOPS rounded up, then the earliest listed.
// It is a [Scorer] too, whose cost is the free memory in GiB.
type CompactFirst struct{}

// SelectGPUs implements [Strategy].
func (CompactFirst) SelectGPUs(gpus []GPU, count int) ([]GPU, error) {
	return selectByFree(gpus, count, 1)
}

func (CompactFirst) String() string { return "compact-first" }

func (CompactFirst) rater(c *Cluster, _ *demand) rater { return rateByFree(c, 1) }

// LowLoadFirst spreads work over the emptiest GPUs. It prefers the most free memory, then the most
// free TFLOPS rounded up, then the earliest listed. It is a [Scorer] too, whose cost is the free
// memory in GiB, negated.
type LowLoadFirst struct{}

// SelectGPUs implements [Strategy].
func (LowLoadFirst) SelectGPUs(gpus []GPU, count int) ([]GPU, error) {
	return selectByFree(gpus, count, -1)
}

func (LowLoadFirst) String() string { return "low-load-first" }

func (LowLoadFirst) rater(c *Cluster, _ *demand) rater { return rateByFree(c, -1) }

func selectByFree(gpus []GPU, count, sign int) ([]GPU, error) {
	if len(gpus) == 0 || count > len(gpus) {
		return nil, ErrTooFewGPUs
	}
	ranked := slices.SortedStableFunc(slices.Values(gpus), func(a, b GPU) int {
		return sign * cmp.Or(
			cmp.Compare(a.Available.VRAM, b.Available.VRAM),
			cmp.Compare(math.Ceil(a.Available.TFLOPS), math.Ceil(b.Available.TFLOPS)),
		)
	})
	return ranked[:max(count, 0)], nil
}

func rateByFree(c *Cluster, sign float64) rater {
	// The TFLOPS only break ties: they weigh less than a byte, but are not lost to float precision beside 512 GiB.
	const bytesPerTFLOPS = 1.0 / (1 << 14)
	return func(s *nodeState, indices []int) (r rating) {
		for _, index := range indices {
			free := c.available(s.gpus[index])
			r.cost += sign * (float64(free.VRAM) + math.Ceil(free.TFLOPS)*bytesPerTFLOPS) / (1 << 30)
		}
		return r
	}
}
