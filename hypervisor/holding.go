package hypervisor

import (
	"math"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

func isPercentage(figure float64) bool { return figure >= 0 && figure <= 100 }

func validateCompute(r api.Request) error {
	switch {
	case (r.ComputePercent != 0 || r.ComputeTFLOPS != 0) && r.MemoryBytes == 0:
		return api.ErrInvalid.Errorf("compute can be asked for only together with memory: a share has its own")
	case r.ComputePercent != 0 && r.ComputeTFLOPS != 0:
		return api.ErrInvalid.Errorf("ask for compute as a percentage or in TFLOPS, not both")
	case !isPercentage(r.ComputePercent) || !isPercentage(r.ComputeLimitPercent):
		return api.ErrInvalid.Errorf("compute is a percentage of one device, so at most 100")
	case r.ComputeTFLOPS < 0:
		return api.ErrInvalid.Errorf("TFLOPS cannot be negative")
	case r.ComputeLimitPercent != 0 && r.ComputeLimitPercent < r.ComputePercent:
		return api.ErrInvalid.Errorf("a compute limit of %g%% is below the request of %g%%", r.ComputeLimitPercent, r.ComputePercent)
	}
	return nil
}

// need returns what a request comes to on this device.
func (c candidate) need(r api.Request) device.Amount {
	switch {
	case c.Slicing != nil:
		return c.slicedNeed(r)
	case r.MemoryBytes == 0:
		return c.Amount(r.Shares + len(r.ShareIDs))
	case r.ComputeTFLOPS > 0:
		// A model that the catalogue lacks has no TFLOPS, and so never enough.
		percent := math.Min(100*r.ComputeTFLOPS/c.TFLOPS, 200)
		return device.Amount{MemoryBytes: r.MemoryBytes, Compute: device.ComputeOf(percent)}
	case r.ComputePercent > 0:
		return device.Amount{MemoryBytes: r.MemoryBytes, Compute: device.ComputeOf(r.ComputePercent)}
	default:
		return c.Proportional(r.MemoryBytes)
	}
}

// holding returns the record of what a request gets of this device.
func (c candidate) holding(r api.Request) ledger.Holding {
	amount := c.need(r)
	holding := ledger.Holding{
		UUID: c.UUID, CardUUID: c.CardUUID(), CardIndex: c.Index,
		Amount: amount, ComputeLimit: device.ComputeOf(r.ComputeLimitPercent),
		ContextBytes: c.ContextBytes, Whole: c.IsWhole(amount.MemoryBytes),
	}
	if c.Slicing != nil {
		size, _ := c.size(r) // it fits
		holding.Size, holding.Whole, holding.AskedBytes = &size, true, r.MemoryBytes
	}
	return holding
}
