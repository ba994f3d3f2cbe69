package hypervisor

import (
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap"
)

func (h *Hypervisor) newSwapper() *swap.Swapper {
	return swap.New(swap.Config{
		Files: h.dirs, HostLimit: h.swapMemory.Load, Log: h.log,
		Offers: func() []device.Offer { return h.inventory.Snapshot().Devices.Offers() },
		ReserveUnswappable: func(id string, position int, bytes uint64) error {
			return h.allocator.ReserveUnswappable(id, position, bytes)
		},
	})
}

// auditSwapping holds the swappable tenants' own figures against the enforcer's latest sample.
func (h *Hypervisor) auditSwapping() {
	sample := h.enforcer.Sample()
	h.tenants.swapper.Audit(func(grantID, uuid string) (uint64, bool) {
		return sample[uuid].TenantOf(grantID).UsedBytes, !sample[uuid].Skipped && sample[uuid].Err == nil
	})
}

func (h *Hypervisor) warnIfSwapping() {
	if slices.ContainsFunc(h.inventory.Snapshot().Devices.Offers(), device.Offer.HasSwapRegion) {
		h.log.Warn("swapping GPU memory is experimental: it has been tested only on simulated GPUs; " +
			"see docs/reference/swap.md")
	}
}
