package status

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap"
)

func (in Inputs) swapping() *swap.Snapshot { return cmp.Or(in.Swap, &swap.Snapshot{}) }

// addSwapUse says where a swappable grant's memory is.
func (in Inputs) addSwapUse(grant *api.Grant, usage []grantdir.Usage) {
	state := in.swapping().Grants[grant.ID]
	grant.Warnings = append(grant.Warnings, state.Warnings...)
	grant.Swap = &api.GrantSwap{
		State: cmp.Or(state.State, api.SwapResident), Requested: string(state.Requested), HostBytes: state.HostBytes,
	}
	for i, u := range usage {
		h := grant.Devices[i].Swap
		h.SwappedBytes, h.UnswappableBytes = u.Swap.SwappedBytes, u.Swap.UnswappableBytes
		h.ResidentBytes = u.MemoryBytes - u.Swap.SwappedBytes
		grant.Swap.SwapIns, grant.Swap.SwapOuts = u.Swap.SwapIns, u.Swap.SwapOuts
		grant.Swap.CopiedInBytes, grant.Swap.CopiedOutBytes = u.Swap.CopiedInBytes, u.Swap.CopiedOutBytes
		grant.Swap.WaitSeconds = u.Swap.Waited.Seconds()
	}
}

// addSwapTotals sums the grants of each swap region, and of the host.
func (in Inputs) addSwapTotals(status *api.Status) {
	state := in.swapping()
	status.Warnings = append(status.Warnings, state.Warnings...)
	for _, d := range status.Devices {
		if d.SwapUse == nil {
			continue
		}
		status.SwapMemory = &api.HostSwap{LimitBytes: in.SwapMemoryBytes, UsedBytes: state.HostBytes}
		for _, grant := range slices.Concat(status.Grants, status.Standby) {
			for _, h := range grant.Devices {
				if h.Swap != nil && h.UUID == d.UUID {
					d.SwapUse.ResidentBytes += h.Swap.ResidentBytes
					d.SwapUse.SwappedBytes += h.Swap.SwappedBytes
				}
			}
		}
		region := state.Devices[d.UUID]
		d.SwapUse.SwappingPercent, d.SwapUse.Thrashing = region.SwappingPercent, region.Thrashing
		if region.Thrashing {
			status.Warnings = append(status.Warnings, fmt.Sprintf("%s is thrashing: it spent %.0f%% of the last "+
				"minute swapping; lower its swap factor, or give its busiest tenants guaranteed shares",
				d.Device, region.SwappingPercent))
		}
	}
}
