package scheduler

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
)

// Request asks for the same amount of each of Count GPUs on one node.
type Request struct {
	// Count is zero for a request that needs only the host.
	Count int
	// Size is what it takes of each GPU.
	Size Size
	Host Host
	// Vendor and Models, where set, are what it can run on. The default scorer learns from them which
	// models are scarce, as it cannot from Filters.
	Vendor string
	Models []string
	// Filters narrow the GPUs further.
	Filters *FilterRegistry
	// Together, if set, says which sets of two or more GPUs may serve the request.
	Together func([]GPU) bool
}

func (r Request) validate() error {
	switch {
	case r.Count < 0:
		return fmt.Errorf("a request cannot be for %d GPUs", r.Count)
	case r.Count > 0 && r.Size == nil:
		return errors.New("a request for GPUs needs a Size")
	}
	return nil
}

// Size returns the VRAM and Compute that a request takes of a GPU, or false if the GPU cannot serve it. A vendor that
// rounds requests up does so here. It is called with one GPU for all those that have the same Vendor, Model, Capacity
// and Shares. A scorer that learns keeps it, and calls it again when a cluster has other kinds of GPU.
type Size func(GPU) (Resource, bool)

// Exactly is a fixed amount. TFLOPS are converted to a fraction of each GPU's time, so a model with no TFLOPS rating
// cannot serve them.
func Exactly(amount Resource) Size {
	return func(gpu GPU) (Resource, bool) {
		need := amount
		if amount.TFLOPS > 0 && amount.TFLOPS <= gpu.Capacity.TFLOPS {
			part := math.Round(float64(gpu.Capacity.Compute) * amount.TFLOPS / gpu.Capacity.TFLOPS)
			need.Compute = max(amount.Compute, uint64(part), 1)
		}
		return need, gpu.Capacity.Holds(need)
	}
}

// Fraction is parts/whole of a GPU's memory and time, rounded down.
func Fraction(parts, whole int) Size {
	return func(gpu GPU) (Resource, bool) {
		if parts <= 0 || parts > whole {
			return Resource{}, false
		}
		of := func(amount uint64) uint64 {
			high, low := bits.Mul64(amount, uint64(parts))
			quotient, _ := bits.Div64(high, low, uint64(whole))
			return quotient
		}
		return Resource{VRAM: of(gpu.Capacity.VRAM), Compute: of(gpu.Capacity.Compute)}, true
	}
}

// Shares is n of a GPU's [GPU.Shares].
func Shares(n int) Size {
	return func(gpu GPU) (Resource, bool) { return Fraction(n, gpu.Shares)(gpu) }
}

// amount holds the two dimensions of a Resource that a cluster tracks.
type amount struct{ vram, compute uint64 }

// impossible is the need of a request on a kind of GPU that cannot serve it.
var impossible = amount{math.MaxUint64, math.MaxUint64}

func amountOf(r Resource) amount { return amount{r.VRAM, r.Compute} }

func (a amount) holds(b amount) bool { return b.compute <= a.compute && b.vram <= a.vram }

func (a amount) minus(b amount) amount { return amount{a.vram - b.vram, a.compute - b.compute} }

func (a amount) plus(b amount) amount { return amount{a.vram + b.vram, a.compute + b.compute} }

// demand is a request, resolved against one cluster's GPU kinds.
type demand struct {
	Request
	// needs has the amount that it takes of each kind of GPU. minNeed is their minimum in each dimension.
	needs   []amount
	minNeed amount
}

func (c *Cluster) demand(r Request) *demand {
	d := &demand{Request: r, needs: make([]amount, len(c.kinds)), minNeed: impossible}
	for i, kind := range c.kinds {
		d.needs[i] = impossible
		if r.Count <= 0 || r.Size == nil || !allows(r.Models, kind.Model) ||
			r.Vendor != "" && !allows([]string{r.Vendor}, kind.Vendor) {
			continue
		}
		if need, ok := r.Size(kind); ok && amountOf(kind.Capacity).holds(amountOf(need)) {
			d.needs[i] = amountOf(need)
			d.minNeed = amount{min(d.minNeed.vram, need.VRAM), min(d.minNeed.compute, need.Compute)}
		}
	}
	return d
}

func (d *demand) fits(c *gpuState) bool {
	return c.running && c.free.holds(d.needs[c.kind])
}
