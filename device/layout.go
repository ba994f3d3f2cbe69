package device

import (
	"crypto/sha256"
	"fmt"
)

// The layouts in which Nomad can see devices.
const (
	// LayoutDevice makes each device a group, so Nomad chooses the device.
	LayoutDevice = "device"
	// LayoutPooled makes a host's identical devices one group, and the hypervisor chooses among them.
	LayoutPooled = "pooled"
	// LayoutWhole offers devices undivided, as nomad-device-nvidia does: a group for each model, and
	// in it an instance for each UUID.
	LayoutWhole = "whole"
)

// poolName returns a name that is the same for devices with interchangeable shares. It leaves out the size of a share,
// which varies slightly between driver versions.
func poolName(d Device, s Sharing) string {
	var profile string
	if d.MIG != nil {
		profile = d.MIG.Profile
	}
	traits := fmt.Sprintf("%q %q %q %d %d", s.Resource, d.Model, profile, s.Shares, s.ReservedShares)
	if s.HasSwapRegion() {
		traits += fmt.Sprint(" ", s.Swap.Shares)
	}
	return hashedPoolName(traits)
}

// swapPoolName is [poolName] for the swappable shares. Only it depends on the factor, so that a new factor does not
// rename the guaranteed shares.
func swapPoolName(s Sharing) string {
	if s.Pool == "" {
		return ""
	}
	return hashedPoolName(fmt.Sprint(s.Pool, " ", s.Swap.Offered))
}

func hashedPoolName(traits string) string {
	sum := sha256.Sum256([]byte(traits))
	return fmt.Sprintf("pool-%x", sum[:4])
}

// Spread divides a count of a pool's shares over as few devices as can hold it. It returns the number of devices, and
// the shares on each, rounded up. Swappable shares are never divided.
func (s Sharing) Spread(count int) (devices, shares int) {
	if s.Swappable {
		return 1, count
	}
	devices = (count + s.Shares - 1) / s.Shares
	return devices, (count + devices - 1) / devices
}

// FullName is the model, with the profile of a MIG instance. It names a group in [LayoutWhole].
func (d Device) FullName() string {
	if d.MIG != nil && d.MIG.Profile != "" {
		return d.Model + " MIG " + d.MIG.Profile
	}
	return d.Model
}
