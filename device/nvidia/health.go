package nvidia

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
)

// Probe reads a device, and fails if it is lost or has had a critical XID.
func (v *Vendor) Probe(d device.Device) (device.Reading, error) {
	lib, err := v.library()
	if err != nil {
		return device.Reading{}, err
	}
	if xid, ok := v.xids.critical(d, v.ignoredXIDs); ok {
		return device.Reading{}, fmt.Errorf("critical XID %d; run \"prorata maintenance begin\", reset the GPU, "+
			"then run \"prorata maintenance end\"", xid)
	}

	handle, err := v.handles.of(d)
	if err != nil {
		return device.Reading{}, err
	}
	_, used, result := memoryOf(lib, handle)
	reading := device.Reading{MemoryUsedBytes: used}
	if result == nvml.ERROR_GPU_IS_LOST {
		return reading, errors.New("the GPU has fallen off the bus")
	} else if result != nvml.SUCCESS {
		return reading, fmt.Errorf("NVML cannot query the GPU: %w", result)
	}
	if rates, result := handle.GetUtilizationRates(); result == nvml.SUCCESS {
		reading.UtilizationPercent = new(int(rates.Gpu))
	}
	if hasSymbol(lib, "nvmlDeviceGetEncoderUtilization") {
		if percent, _, result := handle.GetEncoderUtilization(); result == nvml.SUCCESS {
			reading.EncoderPercent = new(int(percent))
		}
	}
	if celsius, result := handle.GetTemperature(nvml.TEMPERATURE_GPU); result == nvml.SUCCESS {
		reading.TemperatureCelsius = new(int(celsius))
	}
	if milliwatts, result := handle.GetPowerUsage(); result == nvml.SUCCESS {
		reading.PowerWatts = new(int(milliwatts / 1000))
	}
	return reading, nil
}
