package nomadsync

import (
	"fmt"
	"math"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/sizing"
)

// applySize records the size that a grant's task asks for. A task that gets less fails before it starts, so the
// warning is for one that could not be looked up at that time.
func applySize(grant *ledger.Grant, devices inventory.Devices) {
	owner := grant.Nomad
	size, _ := sizing.FromMeta(owner.Meta.Memory, owner.Meta.TFLOPS) // checkSize has the error
	grant.Requested = ledger.Size(size)
	if err := checkSize(owner.Meta, owner.ShareIDs, devices); err != nil {
		owner.Warnings = append(owner.Warnings, err.Error())
	}
}

// checkSize returns an error unless a device block's shares give the size in its task's meta. Nomad knows nothing of
// that size: only the operator turns it into a count. As there, it applies to each block, and to each device.
func checkSize(meta ledger.Meta, ids []string, devices inventory.Devices) error {
	size, err := sizing.FromMeta(meta.Memory, meta.TFLOPS)
	if err != nil || size == (sizing.Size{}) || len(ids) == 0 {
		return err
	}
	offer, ok := offerOf(ids[0], devices)
	if !ok {
		return nil // the request is refused for that
	}
	_, shares := offer.Spread(len(ids))
	if size.TFLOPS > 0 && offer.TFLOPS == 0 {
		return fmt.Errorf("the task's meta requests %s, but the TFLOPS of a %s are unknown; "+
			"add the model to gpuInfoConfig on this host, or remove %s", size, offer.Model, sizing.TFLOPSKey)
	}
	if size.IsMetBy(offer, shares) {
		return nil
	}
	return fmt.Errorf("the task's meta requests %s, but its device block gives only %s of a %s; %s",
		size, describeShares(offer, shares, size), offer.Model, sizeFix(offer, size))
}

// offerOf returns the device or swap region that has a share.
func offerOf(id string, devices inventory.Devices) (device.Offer, bool) {
	for _, d := range devices {
		for _, offer := range []device.Offer{d.Offer, d.SwapOffer()} {
			if offer.Shares > 0 && offer.HasShareIDs([]string{id}) {
				return offer, true
			}
		}
	}
	return device.Offer{}, false
}

// describeShares gives a count with what it comes to, in the units of a request.
func describeShares(offer device.Offer, shares int, request sizing.Size) string {
	amount := offer.Amount(shares)
	if offer.Slicing != nil {
		template, err := offer.SizeOf(shares)
		if err != nil {
			return fmt.Sprintf("%d share(s)", shares)
		}
		amount = template.Amount
	}
	given := sizing.Size{MemoryBytes: amount.MemoryBytes}
	if request.TFLOPS > 0 {
		given.TFLOPS = math.Floor(offer.TFLOPS*amount.ComputePercent()/10) / 10
	}
	return fmt.Sprintf("%d share(s) (%s)", shares, given)
}

func sizeFix(offer device.Offer, size sizing.Size) string {
	const useOperator = "submit or dispatch the job through the prorata operator, which sets the count"
	fit, err := size.On(offer)
	if err != nil || fit.Shares > offer.GrantableShares() {
		return "that is more than this model offers, so request less, or " + useOperator + " and picks the model"
	}
	return fmt.Sprintf("%s, or set count = %d", useOperator, fit.Shares)
}
