package telemetry

import (
	"slices"

	dto "github.com/prometheus/client_model/go"

	"github.com/prorata-gpu/prorata/api"
)

// gatherSwap returns the series of swap regions and swappable grants. A host that has neither has none.
func gatherSwap(status api.Status) (gathered []*dto.MetricFamily) {
	if status.SwapMemory != nil {
		host := swapMemorySeries()
		gathered = host.gather(host.subject(*status.SwapMemory))
	}

	regions := swapRegionSeries()
	var devices []subject[api.Device]
	for _, d := range status.Devices {
		if d.SwapUse != nil {
			devices = append(devices, regions.subject(d, deviceLabelValues(d)...))
		}
	}

	totals, amounts, states := swapTotalSeries(), swapAmountSeries(), swapStateSeries()
	var grants []subject[api.GrantSwap]
	var holdings []subject[api.HoldingSwap]
	var inState []subject[bool]
	for _, grant := range status.Grants {
		if grant.Swap == nil {
			continue
		}
		// These are of the whole grant. With a series for each device, a sum would count them several times.
		labels := grantLabelValues(grant, "")
		grants = append(grants, totals.subject(*grant.Swap, labels...))
		for _, state := range swapStates() {
			inState = append(inState, states.subject(state == grant.Swap.State, append(labels, string(state))...))
		}
		for _, h := range grant.Devices {
			if h.Swap != nil {
				holdings = append(holdings, amounts.subject(*h.Swap, grantLabelValues(grant, h.UUID)...))
			}
		}
	}
	return slices.Concat(gathered, regions.gather(devices...),
		totals.gather(grants...), states.gather(inState...), amounts.gather(holdings...))
}

func swapMemorySeries() family[api.HostSwap] {
	type H = api.HostSwap
	f := family[H]{prefix: "prorata_"}
	f.gauge("swap_memory_limit_bytes", "Host RAM that swapped-out tenants may have: the swapMemory setting.",
		func(h H) *float64 { return number(h.LimitBytes) })
	f.gauge("swap_memory_used_bytes", "Host RAM that swappable tenants have.",
		func(h H) *float64 { return number(h.UsedBytes) })
	return f
}

func swapRegionSeries() family[api.Device] {
	type D = api.Device
	f := family[D]{prefix: devicePrefix, labels: deviceLabels()}
	f.gauge("swap_shares", "Swappable shares offered.", func(d D) *float64 { return number(d.Swap.Offered) })
	f.gauge("swap_free_shares", "Swappable shares not yet granted.",
		func(d D) *float64 { return number(d.SwapUse.FreeShares) })
	f.gauge("swap_region_bytes", "Size of the swap region.", func(d D) *float64 { return number(d.SwapRegionBytes()) })
	f.gauge("swap_granted_bytes", "Sum of the swappable grants' memory limits.",
		func(d D) *float64 { return number(d.SwapUse.GrantedBytes) })
	f.gauge("swap_resident_bytes", "Memory of swappable tenants that is on the device.",
		func(d D) *float64 { return number(d.SwapUse.ResidentBytes) })
	f.gauge("swap_swapped_bytes", "Memory of swappable tenants that is only in host RAM.",
		func(d D) *float64 { return number(d.SwapUse.SwappedBytes) })
	f.gauge("swap_time_ratio", "Fraction of the last minute spent swapping a tenant in, or others out for it.",
		func(d D) *float64 { return number(d.SwapUse.SwappingPercent / 100) })
	f.gauge("swap_thrashing", "1 if the device spent over a tenth of the last minute swapping.",
		func(d D) *float64 { return boolValue(d.SwapUse.Thrashing) })
	return f
}

func swapTotalSeries() family[api.GrantSwap] {
	type G = api.GrantSwap
	f := family[G]{prefix: grantPrefix, labels: grantLabels()}
	f.counter("swap_ins", "Times that a process's memory came back to the GPU.",
		func(g G) *float64 { return number(g.SwapIns) })
	f.counter("swap_outs", "Times that a process's memory left the GPU.",
		func(g G) *float64 { return number(g.SwapOuts) })
	f.counter("swap_copied_in_bytes", "Memory copied from host RAM to the GPU.",
		func(g G) *float64 { return number(g.CopiedInBytes) })
	f.counter("swap_copied_out_bytes", "Memory copied from the GPU to host RAM.",
		func(g G) *float64 { return number(g.CopiedOutBytes) })
	f.counter("swap_wait_seconds", "Time for which calls waited for GPU memory or for a swap-in.",
		func(g G) *float64 { return number(g.WaitSeconds) })
	f.gauge("swap_host_bytes", "Host RAM that the grant has of swapMemory.",
		func(g G) *float64 { return number(g.HostBytes) })
	return f
}

func swapAmountSeries() family[api.HoldingSwap] {
	type H = api.HoldingSwap
	f := family[H]{prefix: grantPrefix, labels: grantLabels()}
	f.gauge("swap_guaranteed_bytes", "The memory limit divided by the swap factor, which is what is charged.",
		func(h H) *float64 { return number(h.GuaranteedBytes) })
	f.gauge("swap_resident_bytes", "Memory that is on the GPU.", func(h H) *float64 { return number(h.ResidentBytes) })
	f.gauge("swap_swapped_bytes", "Memory that is only in host RAM.",
		func(h H) *float64 { return number(h.SwappedBytes) })
	f.gauge("swap_unswappable_bytes", "Resident memory that cannot be swapped out.",
		func(h H) *float64 { return number(h.UnswappableBytes) })
	return f
}

func swapStateSeries() family[bool] {
	f := family[bool]{prefix: grantPrefix, labels: append(grantLabels(), "state")}
	f.gauge("swap_state", "1 for the state that the grant is in, and 0 for the others.", boolValue)
	return f
}

func swapStates() []api.SwapState {
	return []api.SwapState{
		api.SwapResident, api.SwapCopied, api.SwapLeaving, api.SwapOut, api.SwapWaiting, api.SwapEntering,
	}
}
