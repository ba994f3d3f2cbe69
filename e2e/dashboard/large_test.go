package dashboard

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/browser"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

// largeCluster has 25 nodes with 8 GPUs each. The first two have stopped reporting, and the last GPU has failed.
func largeCluster() dashboard.Snapshot {
	s := dashboard.Snapshot{Title: "cluster", Queue: []dashboard.Gang{}}
	for i := range 200 {
		gpu := dashboard.Device{
			ID: fmt.Sprint(i), Label: fmt.Sprint("GPU ", i%8), Model: "NVIDIA H100 80GB HBM3",
			Node:   fmt.Sprintf("gpu-node-%02d.training.cluster.example", i/8),
			Shares: 100, Free: 60, MemoryBytes: rig.H100Bytes, FreeMemoryBytes: 60 * rig.H100Share, Sampled: time.Now(),
		}
		if i < 8 {
			gpu.Sampled = gpu.Sampled.Add(-5 * time.Minute)
		} else if i < 16 {
			gpu.Offline = "the hypervisor is not responding"
		} else if i == 199 {
			gpu.Unhealthy = "unhealthy: XID 79"
		}
		s.Devices = append(s.Devices, gpu)
		s.Rows = append(s.Rows, dashboard.Row{
			ID: gpu.ID, Name: fmt.Sprint("research/sweep-", i), DeviceIDs: []string{gpu.ID},
			Summary: grantsummary.Summary{Shares: 40, MemoryLimitBytes: 40 * rig.H100Share, ComputeRequestPercent: 40},
		})
	}
	return s
}

func TestTroubleComesFirstInALargeCluster(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(dashboard.Handler(func(http.ResponseWriter, *http.Request) (dashboard.Snapshot, bool) {
		return largeCluster(), true
	}, &dashboard.History{}))
	defer server.Close()

	b := browser.Start(t)
	b.Open(server.URL)
	b.AwaitText("#attention", "GPU 7 is unhealthy: XID 79",
		"Node gpu-node-00.training.cluster.example is not reporting. Its last stats are",
		"Node gpu-node-01.training.cluster.example is not reporting. The hypervisor is not responding.")
	b.AwaitText("#totals", "1 unhealthy, 8 not reporting", "Cost per hour unknown for 200 tenants")
	must.Contain(t, b.Text(".gpu:first-child"), "gpu-node-24", "Unhealthy")
	must.Contain(t, b.Text("tbody tr:first-child"), "research/sweep-199", "unknown limit 31.7 GiB unknown request 40%")
	checkLayout(t, b, "large")
	b.Click("#gpus .more")
	b.AwaitValue(`document.querySelectorAll(".gpu").length`, "200")
}
