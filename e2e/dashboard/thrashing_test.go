package dashboard

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/e2e/internal/browser"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/dashboard"
)

// thrashingHost has two GPUs of 80 shares of 1 GiB. Half of the first is a swap region, and all of the second.
func thrashingHost() dashboard.Snapshot {
	status := api.Status{Hostname: "gpu-01"}
	status.SwapMemory = &api.HostSwap{LimitBytes: 240 * rig.GiB, UsedBytes: 50 * rig.GiB}
	for i, ordinary := range []int{40, 0} {
		gpu := api.Device{
			FreeShares: ordinary, FreeMemoryBytes: uint64(ordinary) * rig.GiB,
			FreeComputePercent: 1.25 * float64(ordinary),
			SwapUse:            &api.DeviceSwap{FreeShares: 2 * (80 - ordinary)},
		}
		gpu.Index, gpu.UUID, gpu.Model, gpu.Healthy = i, fmt.Sprint("GPU-", i), "H100", true
		gpu.MemoryBytes, gpu.Shares, gpu.ShareBytes = 80*rig.GiB, ordinary, rig.GiB
		gpu.Swap = device.SwapRegion{Shares: 80 - ordinary, Offered: 2 * (80 - ordinary)}
		status.Devices = append(status.Devices, gpu)
	}
	*status.Devices[0].SwapUse = api.DeviceSwap{
		GrantedBytes: 80 * rig.GiB, ResidentBytes: 30 * rig.GiB, SwappedBytes: 42 * rig.GiB,
		SwappingPercent: 25, Thrashing: true,
	}
	states := []api.SwapState{api.SwapResident, api.SwapEntering, api.SwapWaiting, api.SwapOut}
	for i, resident := range []uint64{18, 10, 1, 1} {
		status.Grants = append(status.Grants, api.Grant{
			ID: fmt.Sprint("grant", i), Created: time.Now().Add(-time.Hour), Swappable: true,
			Nomad: &api.Nomad{Namespace: "lab", Job: string(states[i])},
			Swap:  &api.GrantSwap{State: states[i], SwapIns: 12, SwapOuts: 13, WaitSeconds: 30},
			Devices: []api.Holding{{
				UUID: "GPU-0", Shares: 10, ComputePercent: 12.5,
				MemoryBytes: 20 * rig.GiB, MemoryUsedBytes: 18 * rig.GiB,
				Swap: &api.HoldingSwap{
					GuaranteedBytes: 10 * rig.GiB, UnswappableBytes: rig.GiB,
					ResidentBytes: resident * rig.GiB, SwappedBytes: (18 - resident) * rig.GiB,
				},
			}},
		})
	}
	return dashboard.FromHost(status, nil, nil)
}

func TestAnOversubscribedGPUIsDrawnToScale(t *testing.T) {
	t.Parallel()
	var history dashboard.History
	history.Record(time.Now().Add(-time.Second), thrashingHost())
	server := httptest.NewServer(dashboard.Handler(func(http.ResponseWriter, *http.Request) (dashboard.Snapshot, bool) {
		return thrashingHost(), true
	}, &history))
	defer server.Close()

	b := browser.Start(t)
	b.Open(server.URL)
	b.AwaitText("#totals", "Free shares 40 of 40", "Free memory 40 GiB of 40 GiB outside swap regions", "25% requested")
	b.AwaitText("#swap", "Swappable tenants 4 1 swapped out 2 waiting", "Resident 30 GiB of 120 GiB",
		"50 GiB swapMemory is 240 GiB")
	b.AwaitText(".gpu:first-child", "Thrashing", "80 GiB granted", "25% of the time swapping")
	checkAbsent(t, b.AwaitText(".gpu:last-child", "Healthy", "only swappable", "160 free"), "Not shared")
	must.Equal(t, "the parts of each bar", b.Run(`[...document.querySelectorAll(".bar")]
		.map((bar) => [...bar.children].map((part) => part.style.width).join(" ")).join("|")`), "|45% 25% 2.5% 2.5%|")
	b.AwaitText(row("lab/waiting"), "Waiting for memory", "12 swap-ins, waited 30 s", "20 swappable",
		"1 GiB resident 17 GiB swapped out")
	checkLayout(t, b, "thrashing")

	b.Click(row("lab/swapped-out") + " a")
	b.AwaitText("#figures", "20 shares swappable, and charged as 10")
	b.AwaitText("#swap", "Swapped out 17 GiB", "Guaranteed part 10 GiB", "2.5 s for each swap-in")
	b.AwaitText(".plot:first-child", "Used 18 GiB Limit 20 GiB Swapped out 17 GiB")
	checkLayout(t, b, "thrashing-tenant")
}
