package nvidia

import (
	"math"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
)

// Details implements [device.Detailer].
func (v *Vendor) Details(d device.Device) *device.Details {
	lib, err := v.library()
	if err != nil {
		return nil
	}
	handle, err := v.handles.of(d)
	if err != nil {
		return nil
	}
	return detailsOf(lib, handle)
}

func detailsOf(lib nvml.Interface, handle nvml.Device) *device.Details {
	details := &device.Details{
		MemoryReservedBytes: optionalQuery(lib, "nvmlDeviceGetMemoryInfo_v2", handle.GetMemoryInfo_v2).Reserved,
		ECCErrorsL1:         correctedErrors(lib, handle, nvml.MEMORY_LOCATION_L1_CACHE),
		ECCErrorsL2:         correctedErrors(lib, handle, nvml.MEMORY_LOCATION_L2_CACHE),
		ECCErrorsMemory:     correctedErrors(lib, handle, nvml.MEMORY_LOCATION_DEVICE_MEMORY),
	}
	if bar1 := optionalQuery(lib, "nvmlDeviceGetBAR1MemoryInfo", handle.GetBAR1MemoryInfo); bar1.Bar1Total > 0 {
		details.BAR1UsedBytes = &bar1.Bar1Used
	}
	if rates, result := handle.GetUtilizationRates(); result == nvml.SUCCESS {
		details.MemoryUtilizationPercent = new(int(rates.Memory))
	}
	if hasSymbol(lib, "nvmlDeviceGetDecoderUtilization") {
		if percent, _, result := handle.GetDecoderUtilization(); result == nvml.SUCCESS {
			details.DecoderPercent = new(int(percent))
		}
	}
	return details
}

func correctedErrors(lib nvml.Interface, handle nvml.Device, location nvml.MemoryLocation) *int {
	if !hasSymbol(lib, "nvmlDeviceGetMemoryErrorCounter") {
		return nil
	}
	count, result := handle.GetMemoryErrorCounter(nvml.MEMORY_ERROR_TYPE_CORRECTED, nvml.VOLATILE_ECC, location)
	if result != nvml.SUCCESS {
		return nil
	}
	return new(int(min(count, math.MaxInt)))
}
