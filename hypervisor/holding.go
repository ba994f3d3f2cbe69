package hypervisor

import (
	"math"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

func isPercentage(figure float64) bool { return figure >= 0 && figure <= 100 }

func validateCompute(r api.Request) error {
	if (r.ComputePercent != 0 || r.ComputeTFLOPS != 0) && r.MemoryBytes == 0 {
		return api.ErrInvalid.Errorf("compute can be asked for only together with memory: a share has its own")
	}
	return validateFigures(r.ComputePercent, r.ComputeTFLOPS, r.ComputeLimitPercent)
}

func validateFigures(percent, tflops, limit float64) error {
	switch {
	case percent != 0 && tflops != 0:
		return api.ErrInvalid.Errorf("ask for compute as a percentage or in TFLOPS, not both")
	case !isPercentage(percent) || !isPercentage(limit):
		return api.ErrInvalid.Errorf("compute is a percentage of one device, so at most 100")
	case tflops < 0:
		return api.ErrInvalid.Errorf("TFLOPS cannot be negative")
	case limit != 0 && limit < percent:
		return api.ErrInvalid.Errorf("a compute limit of %g%% is below the request of %g%%", limit, percent)
	}
	return nil
}

func unknownTFLOPS(d device.Device) error {
	return api.ErrInvalid.Errorf("the catalogue has no TFLOPS for %s; ask for a percentage, or add the model to gpuInfoConfig", d)
}

// limitOf returns a compute limit as it is stored.
func limitOf(percent float64) uint64 {
	return device.ComputeOf(percent) % device.WholeCompute
}

// compute returns what a percentage, or else so many TFLOPS, come to on this device.
func (c candidate) compute(percent, tflops float64) uint64 {
	if tflops > 0 {
		// A model that the catalogue lacks has no TFLOPS, and so never enough.
		percent = math.Min(100*tflops/c.TFLOPS, 200)
	}
	return device.ComputeOf(percent)
}

// need returns what a request comes to on this device.
func (c candidate) need(r api.Request) device.Amount {
	switch {
	case c.Slicing != nil:
		return c.slicedNeed(r)
	case r.MemoryBytes == 0:
		return c.Amount(r.Shares + len(r.ShareIDs))
	case r.ComputePercent > 0 || r.ComputeTFLOPS > 0:
		return device.Amount{MemoryBytes: r.MemoryBytes, Compute: c.compute(r.ComputePercent, r.ComputeTFLOPS)}
	default:
		return c.Proportional(r.MemoryBytes)
	}
}

// holding returns the record of what a request gets of this device.
func (c candidate) holding(r api.Request) ledger.Holding {
	amount := c.need(r)
	holding := ledger.Holding{
		UUID: c.UUID, CardUUID: c.CardUUID(), CardIndex: c.Index,
		Amount: amount, ComputeLimit: limitOf(r.ComputeLimitPercent),
		ContextBytes: c.ContextBytes, Whole: c.IsWhole(amount.MemoryBytes),
	}
	// An undivided MIG compute instance is not limited either, though it shares its memory with others.
	if c.Whole && amount.MemoryBytes >= c.MemoryBytes {
		holding.Whole = true
	}
	if c.Slicing != nil {
		size, _ := c.size(r) // it fits
		holding.Size, holding.Whole, holding.AskedBytes = &size, true, r.MemoryBytes
	}
	return holding
}
