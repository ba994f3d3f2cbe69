package rightsize

import (
	"fmt"
	"math"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/sizing"
)

const (
	gibibyte = 1 << 30
	// memoryStep is the finest amount that two decimals of a GiB show exactly, and so can be copied into a job.
	memoryStep = gibibyte / 4
)

// Size describes the recommendation for people, in the units of the task's request.
func (a Advice) Size() string {
	s := a.RecommendedSize
	if s == (api.Size{}) && a.Swappable && !a.ExceedsSwapRegion {
		return fmt.Sprintf("%d swappable shares", a.Recommended)
	} else if s == (api.Size{}) {
		return fmt.Sprintf("%d shares", a.Recommended)
	}
	return sizing.Size{MemoryBytes: s.MemoryBytes, ComputePercent: s.ComputePercent, TFLOPS: s.TFLOPS}.String()
}

// inUnitsOf restates the advice in the units of a record's request. Memory and compute go together unless a request
// names both, so a request that names only one has to cover the need for the other with it.
func (a Advice) inUnitsOf(last api.Record, ranOutOfMemory bool) (size api.Size) {
	asked := last.Requested
	if asked.DeviceTFLOPS == 0 {
		asked.TFLOPS = 0
	}
	maxBytes := float64(a.maxShares(last.Terms)) * float64(last.ShareBytes)
	memoryFor := func(bytes float64) uint64 {
		if rounded := math.Ceil(bytes/memoryStep) * memoryStep; rounded <= maxBytes {
			return uint64(rounded)
		}
		return uint64(maxBytes/memoryStep) * memoryStep
	}
	memoryNeed := func(limit float64) float64 {
		if ranOutOfMemory {
			return headroom * max(limit, float64(a.NeededMemoryBytes), float64(a.PeakMemoryBytes))
		}
		return headroom * float64(a.PeakMemoryBytes)
	}

	switch namesCompute := asked.TFLOPS > 0 || asked.ComputePercent > 0; {
	case asked.MemoryBytes > 0 && namesCompute:
		size.MemoryBytes = memoryFor(memoryNeed(float64(asked.MemoryBytes)))
		percent := math.Ceil(a.computeNeed() - 1e-6)
		switch {
		case percent <= 0: // none was measured, or the task is swappable
			size.ComputePercent, size.TFLOPS = asked.ComputePercent, asked.TFLOPS
		case asked.TFLOPS > 0:
			size.TFLOPS = tflopsOf(percent/100, asked.DeviceTFLOPS)
		default:
			size.ComputePercent = percent
		}
	case asked.MemoryBytes > 0:
		limit := a.Shares * float64(last.ShareBytes)
		size.MemoryBytes = memoryFor(max(memoryNeed(limit), a.computeNeed()/100*maxBytes))
	case asked.TFLOPS > 0:
		size.TFLOPS = tflopsOf(float64(a.Recommended)/float64(last.DeviceShares), asked.DeviceTFLOPS)
	case last.ShareBytes == gibibyte:
		size.MemoryBytes = uint64(a.Recommended) * gibibyte
	}
	return size
}

// tflopsOf rounds down to a tenth, because a request is rounded up to whole shares.
func tflopsOf(part, deviceTFLOPS float64) float64 {
	return max(math.Floor(part*deviceTFLOPS*10), 1) / 10
}
