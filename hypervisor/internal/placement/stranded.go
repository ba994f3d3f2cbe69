package placement

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// CheckOffers names the first grants whose place a change to other offers would take away. A grant that already
// has no place stands in no change's way.
func (h Host) CheckOffers(next []device.Offer) error {
	const maxNamed = 3
	before, after := h.Accounts(), Host{Offers: next, Grants: h.Grants}.Accounts()
	var causes []string
	namesByCause, stranded := map[string][]string{}, 0
	for _, grant := range h.Grants {
		err := checkFit(grant, after)
		if err == nil || checkFit(grant, before) != nil {
			continue
		}
		stranded++
		if stranded > maxNamed {
			continue
		}
		cause := err.Error()
		if namesByCause[cause] == nil {
			causes = append(causes, cause)
		}
		name := fmt.Sprintf("grant %s of %s", grant.ID, grant.Describe().Tenant())
		namesByCause[cause] = append(namesByCause[cause], name)
	}
	if stranded == 0 {
		return nil
	}
	var lines []string
	for _, cause := range causes {
		names := strings.Join(namesByCause[cause], " and ")
		lines = append(lines, fmt.Sprintf("active %s would no longer fit: %s", names, cause))
	}
	if stranded > maxNamed {
		lines = append(lines, fmt.Sprintf("%d more grant(s) would no longer fit", stranded-maxNamed))
	}
	return fmt.Errorf("%s; cordon the device or drain the node, and reload after those tenants have finished",
		strings.Join(lines, "\n"))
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
