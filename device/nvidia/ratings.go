package nvidia

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
)

// optionalQuery returns a query's result, or zero if the driver or the GPU does not support it.
func optionalQuery[T any](lib nvml.Interface, symbol string, query func() (T, nvml.Return)) (zero T) {
	if hasSymbol(lib, symbol) {
		if value, result := query(); result == nvml.SUCCESS {
			return value
		}
	}
	return zero
}

func totalMemoryOf(lib nvml.Interface, handle nvml.Device) uint64 {
	return optionalQuery(lib, "nvmlDeviceGetMemoryInfo", handle.GetMemoryInfo).Total
}

func ratingsOf(lib nvml.Interface, gpu nvml.Device) device.Ratings {
	clock := func(kind nvml.ClockType) int {
		return int(optionalQuery(lib, "nvmlDeviceGetMaxClockInfo", func() (uint32, nvml.Return) {
			return gpu.GetMaxClockInfo(kind)
		}))
	}
	display := optionalQuery(lib, "nvmlDeviceGetDisplayMode", gpu.GetDisplayMode)
	persistence := optionalQuery(lib, "nvmlDeviceGetPersistenceMode", gpu.GetPersistenceMode)
	return device.Ratings{
		TotalMemoryBytes: totalMemoryOf(lib, gpu),
		BAR1Bytes:        optionalQuery(lib, "nvmlDeviceGetBAR1MemoryInfo", gpu.GetBAR1MemoryInfo).Bar1Total,
		PowerWatts:       int(optionalQuery(lib, "nvmlDeviceGetEnforcedPowerLimit", gpu.GetEnforcedPowerLimit) / 1000),
		CoreClockMHz:     clock(nvml.CLOCK_GRAPHICS),
		MemoryClockMHz:   clock(nvml.CLOCK_MEM),
		PCIeGeneration:   optionalQuery(lib, "nvmlDeviceGetMaxPcieLinkGeneration", gpu.GetMaxPcieLinkGeneration),
		PCIeLanes:        optionalQuery(lib, "nvmlDeviceGetMaxPcieLinkWidth", gpu.GetMaxPcieLinkWidth),
		Display:          display == nvml.FEATURE_ENABLED,
		Persistent:       persistence == nvml.FEATURE_ENABLED,
	}
}
