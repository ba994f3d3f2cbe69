package nvidia

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"golang.org/x/sys/unix"
)

// hasUnifiedMemory reports whether a GPU uses the host's RAM, as a GB10 does. NVML then does not
// support the memory query.
func hasUnifiedMemory(handle nvml.Device) bool {
	_, result := handle.GetMemoryInfo()
	return result == nvml.ERROR_NOT_SUPPORTED
}

// hostMemory reports the host's RAM, in place of the memory query of a GPU with unified memory.
func hostMemory() (total, used uint64, result nvml.Return) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, 0, nvml.ERROR_OPERATING_SYSTEM
	}
	unit := uint64(info.Unit)
	return info.Totalram * unit, (info.Totalram - info.Freeram) * unit, nvml.SUCCESS
}
