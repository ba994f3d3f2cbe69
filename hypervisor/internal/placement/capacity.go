// Package placement decides what a request gets of a host's devices. It is pure: it does no I/O, reads no clock
// and keeps no state.
//
// A [Host] has all that a decision depends on. [Resolve] checks a request, [Host.Place] turns it into holdings or
// a refusal, and [Host.Accounts] is the only sum of what is free.
package placement

import (
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// Host is a host's devices, its grants, and what else holds parts of the devices.
type Host struct {
	Offers   []device.Offer
	Grants   []ledger.Grant
	Observed Observed
}

// Observed is what the drivers say of each device, by its UUID.
type Observed map[string]DeviceUse

// DeviceUse is who holds parts of one device.
type DeviceUse struct {
	Tenants []TenantUse
	// UnmanagedBytes are held by processes that are surely no tenant's.
	UnmanagedBytes uint64
	UnmanagedPIDs  []int
	// OrphanShares are held by hardware slices that no grant has.
	OrphanShares int
}

// TenantUse is the memory that one tenant's running processes hold. Its grants may have ended.
type TenantUse struct {
	Grants []string
	Bytes  uint64
	// Swappable means that the memory is in the device's swap region.
	Swappable bool
}

// BytesOf returns what a grant's tenant holds of the device.
func (u DeviceUse) BytesOf(grantID string) uint64 {
	for _, tenant := range u.Tenants {
		if slices.Contains(tenant.Grants, grantID) {
			return tenant.Bytes
		}
	}
	return 0
}

// Account is what is taken of one device.
type Account struct {
	device.Offer
	// Granted is reserved for live grants, other than those in the swap region.
	Granted device.Amount
	// Unmanaged is held by processes that are no tenant's.
	Unmanaged device.Amount
	// Lingering is held by the processes of grants that have ended, and by slices that no grant has.
	Lingering device.Amount
	// Region is the account of the swap region. It offers nothing if the device has none.
	Region SwapAccount
	// WithoutRegion has the swappable grants whose region a restart has removed. They are in Granted too, in full.
	WithoutRegion SwapAccount
}

func (a *Account) add(holding ledger.Holding) {
	if holding.IsSwappable() && a.HasSwapRegion() {
		a.Region.add(holding)
		return
	}
	if holding.IsSwappable() {
		a.WithoutRegion.add(holding)
	}
	a.Granted = a.Granted.Plus(holding.Amount)
	a.findIntrusion()
}

// findIntrusion works out how much of the swap region is taken by what the rest of the device cannot hold.
func (a *Account) findIntrusion() {
	region := a.SwapRegionBytes()
	a.Region.IntrudingBytes = min(less(a.taken().MemoryBytes, less(a.MemoryBytes, region)), region)
}

func (a Account) taken() device.Amount { return a.Granted.Plus(a.Unmanaged).Plus(a.Lingering) }

// Accounts returns the account of each device, in the order of the offers.
func (h Host) Accounts() []Account {
	accounts, byUUID := make([]Account, len(h.Offers)), make(map[string]*Account, len(h.Offers))
	hasAny := ledger.HasAnyOf(h.Grants)
	for i, offer := range h.Offers {
		use := h.Observed[offer.UUID]
		accounts[i] = Account{
			Offer:     offer,
			Unmanaged: device.Amount{MemoryBytes: use.UnmanagedBytes},
			Lingering: offer.Amount(use.OrphanShares),
			Region:    SwapAccount{Offer: offer.SwapOffer()},
		}
		for _, tenant := range use.Tenants {
			// What lingers in a swap region only delays a swap-in.
			if !tenant.Swappable && !hasAny(tenant.Grants) {
				accounts[i].Lingering.MemoryBytes += tenant.Bytes
			}
		}
		accounts[i].findIntrusion()
		byUUID[offer.UUID] = &accounts[i]
	}
	for i := range h.Grants {
		for _, holding := range h.Grants[i].Holdings {
			if account, ok := byUUID[holding.UUID]; ok {
				account.add(holding)
			}
		}
	}
	return accounts
}

// Free returns what is left of the device for guaranteed grants. A swap region that a restart has made too small for
// its grants takes the difference from that.
func (a Account) Free() device.Amount {
	overflow := device.Amount{MemoryBytes: less(a.Region.neededBytes(), a.SwapRegionBytes())}
	return a.Capacity().Minus(a.taken().Plus(overflow))
}

// freeFor returns the most that a request can get.
func (a Account) freeFor(r Request) device.Amount {
	switch {
	case r.Swappable:
		return a.Region.Free()
	case r.Shares > 0:
		return a.freeAsShares()
	}
	return a.Free()
}

// FreeShares returns how many shares a request could get.
func (a Account) FreeShares() int {
	return a.SharesIn(a.freeAsShares())
}

// freeAsShares returns what is left for a request that is counted in shares. A device in the whole layout is
// handed out as it is, with no promise of an amount of memory, so an unmanaged process such as a desktop does
// not keep it from such a request.
func (a Account) freeAsShares() device.Amount {
	if a.Whole {
		a.Unmanaged = device.Amount{}
	}
	return a.Free()
}

// OvercommitWarning says how the grants exceed what is on offer, as they may after a restart with other settings. It
// is empty if they do not.
func (a Account) OvercommitWarning() string {
	switch {
	case a.WithoutRegion.Granted.MemoryBytes > 0:
		return fmt.Sprintf("%s has swappable grants, but its deviceSharing rule no longer has a swap region; they "+
			"count in full until they end, and without swapMemory they may wait for each other; restore both "+
			"settings, or stop those tenants", a.Device)
	case !a.Capacity().Holds(a.Granted):
		return fmt.Sprintf("%s has more granted than its deviceSharing rule now offers; it accepts no new grants "+
			"until some end", a.Device)
	case a.Region.checkOvercommitted() != nil:
		return fmt.Sprintf("%s has more granted than its swap region now offers; it accepts no new swappable grants "+
			"until some end", a.Device)
	}
	return ""
}

// IsDraining reports whether processes of an ended grant still run on a device.
func (h Host) IsDraining() bool {
	hasAny := ledger.HasAnyOf(h.Grants)
	for _, use := range h.Observed {
		if slices.ContainsFunc(use.Tenants, func(t TenantUse) bool { return !hasAny(t.Grants) }) {
			return true
		}
	}
	return false
}

// Drained returns the host as it will be when nothing lingers.
func (h Host) Drained() Host {
	observed := Observed{}
	for uuid, use := range h.Observed {
		observed[uuid] = DeviceUse{UnmanagedBytes: use.UnmanagedBytes, UnmanagedPIDs: use.UnmanagedPIDs}
	}
	h.Observed = observed
	return h
}
