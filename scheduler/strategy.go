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
type CompactFirst struct{}

// SelectGPUs implements [Strategy].
func (CompactFirst) SelectGPUs(gpus []GPU, count int) ([]GPU, error) {
	if len(gpus) == 0 || count > len(gpus) {
		return nil, ErrTooFewGPUs
	}
	ranked := slices.SortedStableFunc(slices.Values(gpus), func(a, b GPU) int {
		return cmp.Or(
			cmp.Compare(a.Available.VRAM, b.Available.VRAM),
			cmp.Compare(math.Ceil(a.Available.TFLOPS), math.Ceil(b.Available.TFLOPS)),
		)
	})
	return ranked[:max(count, 0)], nil
}
