package placement

import (
	"cmp"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/sizing"
)

// ValidateResize checks what can be checked without knowing the grant.
func ValidateResize(r api.Resize) error {
	if r == (api.Resize{}) {
		return api.ErrInvalid.Errorf("nothing to resize; specify the memory, the compute request or the compute limit")
	}
	return validateCompute(r.ComputePercent, r.ComputeTFLOPS, r.ComputeLimitPercent)
}

// Resize changes each holding of a copy of one of the host's grants.
func (h Host) Resize(grant *ledger.Grant, r api.Resize) error {
	accounts := h.Accounts()
	for i := range grant.Holdings {
		holding := &grant.Holdings[i]
		at := slices.IndexFunc(accounts, func(a Account) bool { return a.UUID == holding.UUID })
		if at < 0 {
			return DeviceGone(holding.UUID, grant.ID)
		}
		on, inRegion := accounts[at], holding.IsSwappable() && accounts[at].HasSwapRegion()
		ceiling := holding.Amount
		switch {
		case grant.Nomad != nil:
		case inRegion:
			others, _ := h.regionWithout(grant.ID, holding.UUID) // the device is there
			ceiling = swappableCeiling(*holding, others)
		case !holding.IsSwappable():
			ceiling = ceiling.Plus(on.Free())
		}
		reserved := holding.MemoryBytes
		if err := resizeHolding(holding, r, on.Offer, ceiling, grant.Nomad != nil); err != nil {
			return err
		}
		if inRegion && holding.MemoryBytes > reserved {
			keepUnswappable(holding, on.Offer)
		}
	}
	return nil
}

// resizeHolding keeps what Nomad has allotted reserved, since Nomad's own account of it does not change.
func resizeHolding(
	holding *ledger.Holding, r api.Resize, on device.Offer, ceiling device.Amount, allottedByNomad bool,
) error {
	percent, err := sizing.Size{ComputePercent: r.ComputePercent, TFLOPS: r.ComputeTFLOPS}.Percent(on)
	if err != nil {
		return api.ErrInvalid.Errorf("%v", err)
	}
	want := device.Amount{
		MemoryBytes: cmp.Or(r.MemoryBytes, holding.Allowed().MemoryBytes),
		Compute:     cmp.Or(device.ComputeOf(percent), holding.Allowed().Compute),
	}
	switch {
	case holding.Whole && want.MemoryBytes != holding.MemoryBytes:
		return api.ErrInvalid.Errorf("the grant was created with all the memory of %s, so its memory use is not "+
			"tracked and cannot be limited now; restart the tenant with a smaller request", on.Device)
	case !ceiling.Holds(want) && allottedByNomad:
		return api.ErrNoRoom.Errorf("cannot grow the grant beyond what Nomad allocated, which is %s on %s; "+
			"raise the count in the job's device block", describeAmount(ceiling), on.Device)
	case !ceiling.Holds(want):
		return api.ErrNoRoom.Errorf("insufficient capacity on %s: this grant can grow to at most %s",
			on.Device, describeAmount(ceiling))
	}

	if !allottedByNomad {
		// Memory that the tenant may still hold stays reserved until Reclaim finds it freed.
		holding.Amount = device.Amount{MemoryBytes: max(want.MemoryBytes, holding.MemoryBytes), Compute: want.Compute}
	}
	holding.Allow(want)
	if r.ComputeLimitPercent > 0 {
		holding.SetComputeLimit(r.ComputeLimitPercent)
	}
	return nil
}

// HasSurplus reports whether a local grant has more reserved than it may use, as it does after a resize.
func HasSurplus(grant ledger.Grant) bool {
	return grant.Nomad == nil &&
		slices.ContainsFunc(grant.Holdings, func(h ledger.Holding) bool { return h.Allowed() != h.Amount })
}

// Reclaim frees the part of a holding's surplus that its tenant no longer holds.
func Reclaim(holding *ledger.Holding, heldBytes uint64) {
	allowed := holding.Allowed()
	holding.MemoryBytes = min(holding.MemoryBytes, max(allowed.MemoryBytes, heldBytes))
	if holding.IsSwappable() {
		holding.Swap.UnswappableBytes = min(holding.Swap.UnswappableBytes, holding.MemoryBytes)
		holding.ContextBytes = min(holding.ContextBytes, holding.Swap.UnswappableBytes)
	}
	holding.Allow(allowed)
}
