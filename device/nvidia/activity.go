package nvidia

import (
	"errors"
	"fmt"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
)

// Activity averages the driver's samples of each process. A GPU in MIG mode has none.
func (v *Vendor) Activity(d device.Device, since time.Time) (map[int]device.Activity, error) {
	lib, err := v.library()
	if err != nil {
		return nil, err
	}
	if d.MIG != nil || !hasSymbol(lib, "nvmlDeviceGetProcessUtilization") {
		return nil, errors.ErrUnsupported
	}
	handle, err := v.handles.of(d)
	if err != nil {
		return nil, err
	}
	samples, result := processSamples(handle, uint64(max(since.UnixMicro(), 0)))
	if result != nvml.SUCCESS && result != nvml.ERROR_NOT_FOUND {
		return nil, fmt.Errorf("nvmlDeviceGetProcessUtilization: %w", result)
	}
	counts := map[uint32]float64{}
	for _, sample := range samples {
		counts[sample.Pid]++
	}
	activity := map[int]device.Activity{}
	for _, sample := range samples {
		mean := activity[int(sample.Pid)]
		mean.ComputePercent += float64(min(sample.SmUtil, 100)) / counts[sample.Pid]
		mean.EncoderPercent += float64(min(sample.EncUtil, 100)) / counts[sample.Pid]
		activity[int(sample.Pid)] = mean
	}
	return activity, nil
}

// processSamples recovers from a panic in go-nvml, which queries the number of samples and then the samples. If a
// process becomes active between the two calls, go-nvml slices past the end of its buffer.
func processSamples(
	handle nvml.Device, sinceMicroseconds uint64,
) (samples []nvml.ProcessUtilizationSample, result nvml.Return) {
	defer func() {
		if recover() != nil {
			samples, result = nil, nvml.ERROR_INSUFFICIENT_SIZE
		}
	}()
	samples, result = handle.GetProcessUtilization(sinceMicroseconds)
	if result != nvml.SUCCESS {
		return nil, result
	}
	return samples, result
}
