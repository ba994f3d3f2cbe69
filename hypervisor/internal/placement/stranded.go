package placement

import (
	"errors"
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// CheckOffers names the first grants whose place a change to other offers would take away. A grant that already
// has no place stands in no change's way.
func (h Host) CheckOffers(next []device.Offer) error {
	const maxNamed = 3
	before, after := h.Accounts(), Host{Offers: next, Grants: h.Grants}.Accounts()
	var problems []error
	for _, grant := range h.Grants {
		if err := checkFit(grant, after); err != nil && checkFit(grant, before) == nil {
			problems = append(problems, fmt.Errorf("active grant %s of %s would no longer fit: %w",
				grant.ID, grant.Describe().Tenant(), err))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	if len(problems) > maxNamed {
		problems = append(problems[:maxNamed], fmt.Errorf("%d more grant(s) would no longer fit",
			len(problems)-maxNamed))
	}
	return fmt.Errorf("%w; cordon the device or drain the node, and reload after those tenants have finished",
		errors.Join(problems...))
}

var errShareIDsGone = errors.New(
	"resourceName, layout or the number of shares would change on a device whose shares Nomad has allocated")

// checkFit says why some devices have no place for a grant.
func checkFit(grant ledger.Grant, accounts []Account) error {
	for _, holding := range grant.Holdings {
		at := slices.IndexFunc(accounts, func(a Account) bool { return a.UUID == holding.UUID })
		if at < 0 {
			return fmt.Errorf("device %s would be excluded", holding.UUID)
		}
		switch a := accounts[at]; {
		case !a.IsShared():
			return fmt.Errorf("%s would no longer be shared", a.Device)
		case holding.IsSwappable() && !a.HasSwapRegion():
			return fmt.Errorf("%s would no longer have a swap region", a.Device)
		case holding.IsSwappable():
			if err := a.Region.checkOvercommitted(); err != nil {
				return err
			}
		case !a.Capacity().Holds(a.Granted):
			return fmt.Errorf("%s would offer %s, but %s are already granted",
				a.Device, describeAmount(a.Capacity()), describeAmount(a.Granted))
		case holding.Size != nil && !slices.Contains(a.Sizes(), *holding.Size):
			return fmt.Errorf("%s would no longer have its vNPU template (%s)", a.Device, holding.Size)
		}
	}
	if grant.Nomad == nil {
		return nil
	}
	unknown := grant.Nomad.ShareIDs
	for _, a := range accounts {
		unknown = a.OfferFor(grant.Swappable).OtherShareIDs(unknown)
	}
	if len(unknown) > 0 {
		return errShareIDsGone
	}
	return nil
}
