// Package rightsize recommends a size from a task's measured usage. `prorata usage`, `prorata explain` and the
// dashboard all use it, so they give the same advice.
package rightsize

import (
	"cmp"
	"math"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// headroom multiplies the peak memory, which is sampled and may have been higher between samples.
const headroom = 1.2

// Advice is how many shares one task needs of one kind of device.
type Advice struct {
	Namespace string `json:"namespace"`
	Job       string `json:"job"`
	Task      string `json:"task"`
	Model     string `json:"model"`
	// Shares is the most that it held on the last day that it ran.
	Shares float64 `json:"shares"`
	// Swappable means that Shares are of a swap region. So are the Recommended ones, unless ExceedsSwapRegion is set.
	Swappable bool `json:"swappable,omitempty"`
	api.Use
	// Recommended is zero if the records have too little data.
	Recommended int `json:"recommended_shares"`
	// RecommendedSize is the same advice in the units of the task's request. It is zero if that was a count of shares.
	RecommendedSize api.Size `json:"recommended_size,omitzero"`
	Reason          string   `json:"reason"`
	// ExceedsDevice means that the task needed more memory than the device has, so Recommended is not enough.
	ExceedsDevice bool `json:"exceeds_device,omitempty"`
	// ExceedsSwapRegion means that the task needed more memory than its swap region has, so it needs guaranteed shares.
	ExceedsSwapRegion bool `json:"exceeds_swap_region,omitempty"`
}

// Advise takes the usage records of one task on one kind of device. There must be at least one.
func Advise(records []api.Record) Advice {
	last := slices.MaxFunc(records, func(a, b api.Record) int {
		return cmp.Or(cmp.Compare(a.Day, b.Day), cmp.Compare(a.FullShares(), b.FullShares()))
	})
	a := Advice{
		Namespace: last.Namespace, Job: last.Job, Task: last.Task, Model: last.Model,
		Shares: last.FullShares(), Swappable: last.IsSwappable(),
	}
	ranOutOfMemory := false
	for _, r := range records {
		a.Add(r.Use)
		// Ignore out-of-memory errors under a smaller grant, since the task has been given more.
		ranOutOfMemory = ranOutOfMemory || r.FullShares() >= a.Shares && r.Refusals+r.Breaches > 0
	}
	sharesFor := func(bytes uint64) float64 {
		return math.Ceil(float64(bytes) * headroom / float64(max(last.ShareBytes, 1)))
	}
	memory := sharesFor(a.PeakMemoryBytes)
	compute := math.Ceil(a.computeNeed()*float64(last.DeviceShares)/100 - 1e-6)
	need := max(memory, compute)
	switch {
	case ranOutOfMemory && last.DeviceShares > 0 && a.NeededMemoryBytes > uint64(last.DeviceShares)*last.ShareBytes:
		need, a.ExceedsDevice = float64(last.DeviceShares), true
		a.Reason = "it needed " + bytesize.Format(a.NeededMemoryBytes) + ", which is more than the whole device has"
	case ranOutOfMemory && a.Swappable && !fitsSwapRegion(last.Terms, a.NeededMemoryBytes):
		need, a.ExceedsSwapRegion = max(need, math.Ceil(a.Shares*headroom), sharesFor(a.NeededMemoryBytes)), true
		a.Reason = "it needs more memory than the swap region has, so these must be guaranteed shares"
	case ranOutOfMemory:
		need = max(need, math.Ceil(a.Shares*headroom), sharesFor(a.NeededMemoryBytes))
		a.Reason = "it ran out of memory, so this is its known need plus 20%"
	case a.PeakMemoryBytes == 0:
		need = 0
		a.Reason = "no GPU use was measured"
	case a.Swappable:
		a.Reason = "for its peak memory plus 20%, whether resident or swapped out"
	case a.BusySeconds == 0 && a.PeakComputePercent == 0: // it was idle, or on MIG, where the driver does not report it
		a.Reason = "for memory only, because no compute use was measured"
	case compute > memory:
		a.Reason = "for its peak compute use"
	default:
		a.Reason = "for its peak memory plus 20%"
	}
	a.Recommended = int(min(need, float64(a.maxShares(last.Terms))))
	if a.Recommended > 0 {
		a.RecommendedSize = a.inUnitsOf(last, ranOutOfMemory)
	}
	return a
}

// computeNeed returns the percentage of the device that the recommendation must guarantee. A swappable task is sized by
// its memory alone: it works in bursts, and shares enough to guarantee a burst would fill the swap region.
func (a Advice) computeNeed() float64 {
	if a.Swappable {
		return 0
	}
	return a.PeakComputePercent
}

// maxShares returns the largest size that the task can be given.
func (a Advice) maxShares(terms api.Terms) int {
	if a.Swappable && !a.ExceedsSwapRegion && !a.ExceedsDevice && terms.SwapRegionShares > 0 {
		return terms.SwapRegionShares
	}
	return terms.DeviceShares
}

// fitsSwapRegion reports whether a grant that ran out of memory can get a larger limit that is enough.
func fitsSwapRegion(terms api.Terms, neededBytes uint64) bool {
	region := terms.SwapRegionShares
	return region == 0 || terms.FullShares() < float64(region) && neededBytes <= uint64(region)*terms.ShareBytes
}
