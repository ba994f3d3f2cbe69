package nvidia

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
)

// optional returns what a query answers, or zero if the driver or the card lacks it.
func optional[T any](lib nvml.Interface, symbol string, query func() (T, nvml.Return)) (nothing T) {
	if has(lib, symbol) {
		if value, result := query(); result == nvml.SUCCESS {
			return value
		}
	}
	return nothing
}

func totalMemoryOf(lib nvml.Interface, handle nvml.Device) uint64 {
	return optional(lib, "nvmlDeviceGetMemoryInfo", handle.GetMemoryInfo).Total
}

func ratingsOf(lib nvml.Interface, card nvml.Device) device.Ratings {
	clock := func(kind nvml.ClockType) int {
		return int(optional(lib, "nvmlDeviceGetMaxClockInfo", func() (uint32, nvml.Return) { return card.GetMaxClockInfo(kind) }))
	}
	return device.Ratings{
		TotalMemoryBytes: totalMemoryOf(lib, card),
		BAR1Bytes:        optional(lib, "nvmlDeviceGetBAR1MemoryInfo", card.GetBAR1MemoryInfo).Bar1Total,
		PowerWatts:       int(optional(lib, "nvmlDeviceGetEnforcedPowerLimit", card.GetEnforcedPowerLimit) / 1000),
		CoreClockMHz:     clock(nvml.CLOCK_GRAPHICS),
		MemoryClockMHz:   clock(nvml.CLOCK_MEM),
		PCIeGeneration:   optional(lib, "nvmlDeviceGetMaxPcieLinkGeneration", card.GetMaxPcieLinkGeneration),
		PCIeLanes:        optional(lib, "nvmlDeviceGetMaxPcieLinkWidth", card.GetMaxPcieLinkWidth),
		Display:          optional(lib, "nvmlDeviceGetDisplayMode", card.GetDisplayMode) == nvml.FEATURE_ENABLED,
		Persistent:       optional(lib, "nvmlDeviceGetPersistenceMode", card.GetPersistenceMode) == nvml.FEATURE_ENABLED,
	}
}
