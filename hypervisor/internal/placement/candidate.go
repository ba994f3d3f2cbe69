package placement

import (
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/sizing"
	"github.com/prorata-gpu/prorata/scheduler"
)

// candidate is one device, as it stands for one request.
type candidate struct {
	// Offer is that of the device's swap region, if the request is swappable.
	device.Offer
	free   device.Amount
	region SwapAccount
	// need is what the request comes to on the device, unless sizeErr says why it comes to nothing.
	need    sizing.Fit
	sizeErr error
	company company
}

type candidates []candidate

// candidatesFor returns the devices that a request's tenant can open.
func (h Host) candidatesFor(r Request) (all candidates) {
	for _, account := range h.Within(r).Accounts() {
		all = append(all, candidateFor(account, r))
	}
	all.findCompany(r, h.Grants)
	return all
}

func candidateFor(account Account, r Request) candidate {
	c := candidate{Offer: account.OfferFor(r.Swappable), free: account.freeFor(r), region: account.Region}
	c.need, c.sizeErr = r.on(c.Offer)
	return c
}

// Within returns the host with only the devices that a request's tenant can open.
func (h Host) Within(r Request) Host {
	if len(r.Reachable) > 0 {
		h.Offers = slices.DeleteFunc(slices.Clone(h.Offers), func(offer device.Offer) bool {
			return !slices.Contains(r.Reachable, offer.UUID)
		})
	}
	return h
}

// on returns what a request comes to on a device.
func (r Request) on(offer device.Offer) (sizing.Fit, error) {
	switch {
	case offer.Slicing != nil:
		return r.onPartitioned(offer)
	case r.Shares > 0:
		return sizing.Fit{Shares: r.Shares, Amount: offer.Amount(r.Shares)}, nil
	default:
		return r.Size.On(offer)
	}
}

// onPartitioned rounds a size up to one of the hardware's templates. A count of shares must be one exactly.
func (r Request) onPartitioned(offer device.Offer) (fit sizing.Fit, err error) {
	if r.ComputeLimitPercent > 0 {
		return fit, fmt.Errorf("a %s does not support a compute limit, because each vNPU has dedicated cores; "+
			"remove the limit", offer.Model)
	}
	if r.Shares > 0 {
		var template device.Template
		template, err = offer.SizeOf(r.Shares)
		fit = sizing.Fit{Shares: template.Shares, Amount: offer.Cost(template), Template: &template}
	} else {
		fit, err = r.Size.On(offer)
	}
	if err != nil {
		return fit, err
	}
	if fit.Template.Name != "" && r.Devices > 1 {
		return fit, fmt.Errorf("a multi-device request must use whole devices, but this one needs a vNPU (%s) on "+
			"each %s; request one device, or all %d shares of each", fit.Template, offer.Model, offer.Slicing.Shares)
	}
	return fit, offer.Ring.Allows(r.Devices)
}

// isLargeEnough reports whether the request would fit if the device were idle.
func (c candidate) isLargeEnough(r Request) bool {
	if c.Swappable && c.need.Amount.MemoryBytes > c.SwapRegionBytes() {
		return false
	}
	return c.sizeErr == nil && c.Shares > 0 && r.Shares <= c.Shares && c.Capacity().Holds(c.need.Amount)
}

// hasRoom reports whether the device can take the request now.
func (c candidate) hasRoom(r Request) bool {
	return c.IsOpen() && c.isLargeEnough(r) && c.free.Holds(c.need.Amount)
}

func (c candidate) isUndivided() bool { return c.TotalShares() == 1 }

// holding returns the record of what the request gets of the device.
func (c candidate) holding(r Request) ledger.Holding {
	amount := c.need.Amount
	holding := ledger.Holding{
		UUID: c.UUID, CardUUID: c.CardUUID(), CardIndex: c.Index, Amount: amount, ContextBytes: c.ContextBytes,
		// An undivided MIG compute instance is not limited either, though it shares its memory with others.
		Whole: c.IsWhole(amount.MemoryBytes) || c.Whole && amount.MemoryBytes >= c.MemoryBytes,
	}
	holding.SetComputeLimit(r.ComputeLimitPercent)
	if c.Swappable {
		holding.Whole, holding.Swap.Factor = false, c.Swap.Factor()
		keepUnswappable(&holding, c.Offer)
	}
	if c.need.Template != nil {
		holding.Size, holding.Whole, holding.AskedBytes = c.need.Template, true, r.Size.MemoryBytes
	}
	return holding
}

// gpu returns the device in the scheduler's terms.
func (c candidate) gpu() scheduler.GPU {
	resource := func(a device.Amount) scheduler.Resource {
		return scheduler.Resource{VRAM: a.MemoryBytes, Compute: a.Compute, TFLOPS: c.TFLOPS * a.ComputePercent() / 100}
	}
	gpu := scheduler.GPU{
		UUID: c.UUID, Index: c.Index, Vendor: c.Vendor, Model: c.Model, Phase: scheduler.PhaseRunning,
		Capacity: resource(c.Capacity()), Available: resource(c.free), Shares: c.Shares,
		NUMANode: c.NUMANode, Links: uint64(c.Links),
	}
	if c.Cordoned {
		gpu.Phase = scheduler.PhaseCordoned
	} else if !c.Healthy || c.Shares == 0 {
		gpu.Phase = scheduler.PhaseUnknown
	}
	return gpu
}

func (all candidates) where(keep func(candidate) bool) (kept candidates) {
	for _, c := range all {
		if keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}

func (all candidates) position(uuid string) int {
	return slices.IndexFunc(all, func(c candidate) bool { return c.UUID == uuid })
}
