package driver

import (
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/driver/wire"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// withSwapRegions adds each swap region to a list of devices, as a device of its own. Nomad then has a group for it,
// with the GPU's name and another type.
func withSwapRegions(devices []api.Device) []api.Device {
	all := slices.Clip(devices)
	for _, d := range devices {
		if d.HasSwapRegion() {
			all = append(all, d.SwapDevice())
		}
	}
	return all
}

// swapAttributes returns the attributes that describe a device's swap region. All are fixed by the rule. The most
// that one more task can have at the moment is not among them: Nomad would stop a system job whose own start made
// its constraint false.
func swapAttributes(d api.Device) map[string]*wire.GroupAttribute {
	switch {
	case d.Swappable:
		return map[string]*wire.GroupAttribute{
			nomadkeys.MaxShares:         integer(int64(d.GrantableShares()), ""),
			nomadkeys.GuaranteedShares:  integer(int64(d.GuaranteedShares), ""),
			nomadkeys.SwapFactor:        {Value: &wire.GroupAttribute_Real{Real: d.Swap.Factor()}},
			nomadkeys.UnswappableMemory: integer(mebibytes(d.Swap.UnswappableBytes), "MiB"),
		}
	case d.HasSwapRegion():
		return map[string]*wire.GroupAttribute{nomadkeys.SwapShares: integer(int64(d.Swap.Shares), "")}
	}
	return nil
}
