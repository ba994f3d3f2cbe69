package nvidia

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
)

// notAvailable is the value that NVML reports for a process whose memory it does not know.
const notAvailable = math.MaxUint64

// Processes lists the compute and graphics processes of a GPU or of one MIG instance.
func (v *Vendor) Processes(d device.Device) ([]device.Process, error) {
	lib, err := v.library()
	if err != nil {
		return nil, err
	}
	handle, err := v.handles.of(d)
	if err != nil {
		return nil, err
	}
	compute, err := listProcesses(lib, "nvmlDeviceGetComputeRunningProcesses", handle.GetComputeRunningProcesses)
	if err != nil {
		return nil, err
	}
	graphics, err := listProcesses(lib, "nvmlDeviceGetGraphicsRunningProcesses", handle.GetGraphicsRunningProcesses)
	if err != nil {
		return nil, err
	}
	// A process that does both kinds of work is in both lists, each time with all of its memory.
	graphics = slices.DeleteFunc(graphics, func(g device.Process) bool {
		return slices.ContainsFunc(compute, func(c device.Process) bool { return c.PID == g.PID })
	})
	return append(compute, graphics...), nil
}

// listProcesses calls list if the driver exports any version of the named function. go-nvml picks the newest.
func listProcesses(
	lib nvml.Interface, name string, list func() ([]nvml.ProcessInfo, nvml.Return),
) ([]device.Process, error) {
	if !hasSymbol(lib, name+"_v3") && !hasSymbol(lib, name+"_v2") && !hasSymbol(lib, name) {
		return nil, nil
	}
	infos, result := list()
	if result == nvml.ERROR_NOT_SUPPORTED {
		return nil, nil
	} else if result != nvml.SUCCESS {
		return nil, fmt.Errorf("%s: %w", name, result)
	}
	processes := make([]device.Process, len(infos))
	for i, info := range infos {
		processes[i].PID = int(info.Pid)
		if info.UsedGpuMemory != notAvailable {
			processes[i].MemoryBytes = info.UsedGpuMemory
		}
	}
	return processes, nil
}

// IsDriverFile matches the device nodes, which every context maps, and the CUDA library by its versioned name. The
// stub's name has no version, so it does not match.
func (*Vendor) IsDriverFile(path string) bool {
	return strings.HasPrefix(path, "/dev/nvidia") || strings.HasPrefix(filepath.Base(path), "libcuda.so.")
}
