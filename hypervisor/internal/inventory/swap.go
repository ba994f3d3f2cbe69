package inventory

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/device"
)

// checkSwapOffers holds the swappable shares on offer against the host RAM for swapping, and against the names of the
// other shares. A failure is a rule error, which stops a start or a reload. Where a device that has appeared later
// causes it, that device gets no shares.
func (r *scanResult) checkSwapOffers(policy device.Policy, previous Devices) {
	offers := r.devices.Offers()
	err := cmp.Or(policy.CheckSwapMemory(offers), checkSwapNames(offers))
	if err == nil {
		return
	}
	r.ruleErrs = append(r.ruleErrs, err)
	for i := range r.devices {
		d := &r.devices[i]
		if old, _ := previous.Find(d.UUID); d.HasSwapRegion() && !old.HasSwapRegion() {
			d.Sharing = device.Sharing{}
		}
	}
}

// checkSwapNames keeps a job that asks for one kind of share from getting the other.
func checkSwapNames(offers []device.Offer) error {
	for _, o := range offers {
		hasItsName := func(other device.Offer) bool { return other.Resource == o.Swap.Resource }
		if o.HasSwapRegion() && slices.ContainsFunc(offers, hasItsName) {
			return fmt.Errorf("resourceName %q is also the name of the swappable shares of %s; choose another",
				o.Swap.Resource, o.Device)
		}
	}
	return nil
}
