package doctor

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// minSwapDriver is NVIDIA's first driver branch for CUDA 12.5, which can wait for a context's work without blocking.
const minSwapDriver = 555

// checkSwap checks that the host can back its swap regions. It finds nothing on a host that has none.
func (h Host) checkSwap(ctx context.Context, status *api.Status, node *nomadclient.NodeState) []Finding {
	if status == nil || status.SwapMemory == nil {
		return nil
	}
	root, swap := os.DirFS("/"), *status.SwapMemory
	return []Finding{
		describeSwap(status.Devices, swap),
		evaluateSwapDriver(status.Devices),
		evaluateAvailableRAM(root, swap),
		evaluateCgroupLimit(root, listenerPID(ctx, h.Socket), swap),
		evaluateReservedMemory(node, swap),
	}
}

func describeSwap(devices []api.Device, swap api.HostSwap) Finding {
	var regions int
	var bytes uint64
	for _, d := range devices {
		if d.HasSwapRegion() {
			regions, bytes = regions+1, bytes+d.SwapRegionBytes()
		}
	}
	return pass("%d swap region(s) of %s in all, with %s of swapMemory. Swapping is experimental; "+
		"see docs/tasks/swap.md", regions, bytesize.Format(bytes), bytesize.Format(swap.LimitBytes))
}

func evaluateSwapDriver(devices []api.Device) Finding {
	i := slices.IndexFunc(devices, func(d api.Device) bool { return d.HasSwapRegion() })
	if i < 0 {
		return skip("no device has a swap region, so its driver was not checked")
	}
	version := devices[i].DriverVersion // a host has one NVIDIA driver
	branch, _, _ := strings.Cut(version, ".")
	switch number, err := strconv.Atoi(branch); {
	case err != nil:
		return skip("cannot tell whether driver %q supports CUDA 12.5, which swapping needs", version)
	case number < minSwapDriver:
		return failure("driver %s does not support CUDA 12.5, which swapping needs", version).
			fix(`install driver %d or later, or remove swap from the deviceSharing rules and run "prorata reload"`,
				minSwapDriver)
	}
	return pass("driver %s supports CUDA 12.5, which swapping needs", version)
}

func evaluateAvailableRAM(root fs.FS, swap api.HostSwap) Finding {
	available, err := availableRAM(root)
	if err != nil {
		return skip("cannot read the host's available RAM: %v", err)
	}
	unused := swap.LimitBytes - min(swap.UsedBytes, swap.LimitBytes)
	if available < unused {
		return warning("the host has %s of RAM available, but swapping may take another %s of its %s of swapMemory, "+
			"and the kernel would then kill processes",
			bytesize.Format(available), bytesize.Format(unused), bytesize.Format(swap.LimitBytes)).
			fix("free %s of RAM, or lower swapMemory together with the swap rules' shares or factor",
				bytesize.Format(unused-available))
	}
	return pass("the host has %s of RAM available, for the %s of swapMemory that is not yet in use",
		bytesize.Format(available), bytesize.Format(unused))
}

// evaluateCgroupLimit takes the hypervisor's pid. It makes the pages that hold swapped memory, so they are charged to
// its cgroup.
func evaluateCgroupLimit(root fs.FS, pid int, swap api.HostSwap) Finding {
	if pid == 0 {
		return skip("cannot see the hypervisor's process, so its cgroup's memory limit was not checked")
	}
	limit, err := memoryLimitOf(root, pid)
	switch {
	case err != nil:
		return skip("cannot read the memory limit of the hypervisor's cgroup: %v", err)
	case limit.file == "":
		return pass("the hypervisor's cgroup, which is charged for swapped memory, has no memory limit")
	case limit.bytes < swap.LimitBytes:
		return failure("swapped memory is charged to the hypervisor's cgroup, whose limit of %s in %s is below "+
			"the %s of swapMemory", bytesize.Format(limit.bytes), limit.file, bytesize.Format(swap.LimitBytes)).
			fix(`remove that limit, or raise it well above swapMemory. For the service's own, run ` +
				`"systemctl set-property prorata.service MemoryMax=infinity MemoryHigh=infinity"`)
	}
	return pass("the hypervisor's cgroup, which is charged for swapped memory, may have %s",
		bytesize.Format(limit.bytes))
}

func evaluateReservedMemory(node *nomadclient.NodeState, swap api.HostSwap) Finding {
	if node == nil {
		return skip("needs Nomad's API, to check that the client's reserved memory covers swapMemory")
	}
	const mebibyte = 1 << 20
	reserved := node.ReservedResources.Memory.MemoryMB * mebibyte
	if reserved < swap.LimitBytes {
		return warning("the Nomad client reserves %s of memory, which is less than the %s of swapMemory. Nomad does "+
			"not charge swapped memory to tasks, so it can give that RAM to other jobs",
			bytesize.Format(reserved), bytesize.Format(swap.LimitBytes)).
			fix("in Nomad's config, set `client { reserved { memory = %d } }` plus what the host itself needs, and %s",
				(swap.LimitBytes+mebibyte-1)/mebibyte, restartNomad)
	}
	return pass("the Nomad client reserves %s of memory, which covers swapMemory", bytesize.Format(reserved))
}
