package dashboard

import (
	"math"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

// unknown stands for a value that was not measured. It is less than any measured one, so a maximum ignores it.
const unknown = -1

// sample is kept small, since a large host has hundreds of thousands. Compute is in percent of a device.
type sample struct {
	time                                      uint32 // Unix time
	computeUsed, computeRequest, computeLimit float32
	memoryUsedMiB, memoryLimitMiB, swappedMiB float32
	throttledSeconds                          float32
}

func valueOr[N int | uint64 | float64](value *N, scale float32) float32 {
	if value == nil {
		return unknown
	}
	return float32(*value) * scale
}

const mebibytesPerByte = 1.0 / (1 << 20)

// growthStep is how many samples a full series grows by. Doubling would leave almost a third of it unused.
const growthStep = 16

// series is the samples of one device or tenant, oldest first.
type series struct {
	samples []sample
	// listed is when a snapshot last had its subject. An ended tenant is listed, but gets no more samples.
	listed time.Time
	// peakMiB is the tenant's peak memory as of the last sample.
	peakMiB float32
	// color is a tenant's place in the order in which the history saw them, from 1. It is zero for other subjects.
	color int
	// waits are the last few of a swappable tenant.
	waits []waitSample
}

func (s *series) add(now time.Time, next sample) {
	next.time = uint32(now.Unix())
	// Also drop samples at or after the new one, which were recorded before the clock was set back.
	isStale := func(old sample) bool {
		return old.time >= next.time || next.time-old.time > uint32(Retention.Seconds())
	}
	s.samples = slices.DeleteFunc(s.samples, isStale)
	if len(s.samples) == cap(s.samples) {
		s.samples = append(make([]sample, 0, len(s.samples)+growthStep), s.samples...)
	}
	s.samples = append(s.samples, next)
}

func (s *series) addSummary(now time.Time, summary grantsummary.Summary) {
	next := sample{
		computeUsed:      valueOr(summary.ComputeUsedPercent, 1),
		computeRequest:   float32(summary.ComputeRequestPercent),
		computeLimit:     float32(summary.ComputeLimitPercent),
		memoryUsedMiB:    valueOr(summary.MemoryUsedBytes, mebibytesPerByte),
		memoryLimitMiB:   valueOr(&summary.MemoryLimitBytes, mebibytesPerByte),
		throttledSeconds: float32(summary.ThrottledSeconds),
	}
	if summary.Swap != nil && summary.Swap.State != "" {
		s.addWait(now, summary.Swap.WaitSeconds)
		next.swappedMiB = valueOr(&summary.Swap.SwappedBytes, mebibytesPerByte)
	}
	// The hypervisor samples more often than this history, so a new peak may lie between two points.
	peak := valueOr(summary.PeakMemoryBytes, mebibytesPerByte)
	if s.peakMiB != unknown && peak > s.peakMiB {
		next.memoryUsedMiB = peak
	}
	s.peakMiB = peak
	s.add(now, next)
}

// downsample returns at most limit samples. The first is kept, and each other has the largest values of the samples
// that it replaces, so no peak is lost.
func downsample(samples []sample, limit int) []sample {
	if len(samples) <= limit {
		return samples
	}
	kept, rest := append(make([]sample, 0, limit), samples[0]), samples[1:]
	for i := range limit - 1 {
		bucket := rest[i*len(rest)/(limit-1) : (i+1)*len(rest)/(limit-1)]
		merged := bucket[len(bucket)-1]
		for _, s := range bucket {
			merged.computeUsed = max(merged.computeUsed, s.computeUsed)
			if s.memoryUsedMiB > merged.memoryUsedMiB { // with the limit that applied to it
				merged.memoryUsedMiB, merged.memoryLimitMiB = s.memoryUsedMiB, s.memoryLimitMiB
			}
		}
		kept = append(kept, merged)
	}
	return kept
}

// Point is one sample of a device or a tenant. A pointer is nil if the value was not known.
type Point struct {
	Time int64 `json:"time"`
	// Requested, Used and Limit are compute, in percent of a device. Limit is zero if there is none.
	Requested float64  `json:"requested"`
	Used      *float64 `json:"used,omitempty"`
	Limit     float64  `json:"limit,omitempty"`
	// Memory is a tenant's, in percent of its limit. The other two are the same in absolute terms.
	Memory         *float64 `json:"memory,omitempty"`
	MemoryUsedMiB  *float64 `json:"memory_used_mib,omitempty"`
	MemoryLimitMiB float64  `json:"memory_limit_mib,omitempty"`
	// SwappedMiB is the part of MemoryUsedMiB that was swapped out.
	SwappedMiB float64 `json:"swapped_mib,omitempty"`
}

func pointsOf(samples []sample) []Point {
	points := make([]Point, len(samples))
	for i, s := range samples {
		p := Point{
			Time: int64(s.time), Requested: tenths(s.computeRequest), Limit: tenths(s.computeLimit),
			MemoryLimitMiB: tenths(s.memoryLimitMiB), SwappedMiB: tenths(s.swappedMiB),
		}
		if s.computeUsed != unknown {
			p.Used = new(tenths(s.computeUsed))
		}
		if s.memoryUsedMiB != unknown && s.memoryLimitMiB > 0 {
			p.Memory, p.MemoryUsedMiB = new(tenths(100*s.memoryUsedMiB/s.memoryLimitMiB)), new(tenths(s.memoryUsedMiB))
		}
		points[i] = p
	}
	return points
}

func tenths(value float32) float64 { return math.Round(float64(value)*10) / 10 }
