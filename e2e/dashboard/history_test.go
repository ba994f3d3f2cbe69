package dashboard

import (
	"fmt"
	"math"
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

// The steps of a scripted half hour, at which the compute has a spike of one sample, the tenant's memory limit is
// doubled, and the hypervisor is stopped for three minutes.
const (
	steps      = 360
	spikeStep  = 101
	resizeStep = 180
	gapStep    = 250
	gapSteps   = 36
)

func scriptedHost(step int, start time.Time) dashboard.Snapshot {
	compute := 20 + 8*math.Sin(float64(step)/9)
	if step == spikeStep {
		compute = 100
	}
	limit := uint64(8 * rig.GiB)
	if step >= resizeStep {
		limit *= 2
	}
	gpu := api.Device{FreeShares: 70, FreeMemoryBytes: 70 * rig.H100Share, FreeComputePercent: 70}
	gpu.UUID, gpu.Model, gpu.MemoryBytes, gpu.Healthy = "GPU-0", "NVIDIA H100 80GB HBM3", rig.H100Bytes, true
	gpu.Sharing = device.Sharing{Shares: 100, ShareBytes: rig.H100Share}
	gpu.Reading = device.Reading{MemoryUsedBytes: 6 * rig.GiB, UtilizationPercent: new(int(compute))}
	grant := func(id, job string, holding api.Holding) api.Grant {
		holding.UUID = gpu.UUID
		owner := &api.Nomad{Namespace: "recommendations", Job: job, Task: "server"}
		return api.Grant{ID: id, Created: start, Nomad: owner, Devices: []api.Holding{holding}}
	}
	return dashboard.FromHost(api.Status{Hostname: "gpu-01", Devices: []api.Device{gpu}, Grants: []api.Grant{
		grant("resized", "ranking", api.Holding{
			Shares: 20, MemoryBytes: limit, MemoryUsedBytes: 6 * rig.GiB,
			ComputePercent: 20, ComputeUsedPercent: &compute,
		}),
		grant("untimed", "retrieval", api.Holding{Shares: 10, MemoryBytes: 8 * rig.GiB, ComputePercent: 10.1}),
	}}, nil, nil)
}

// levels is an expression for the distinct heights of a plot's line, in percent of the plot.
func levels(selector string) string {
	return fmt.Sprintf(`[...new Set([...document.querySelector(%q).getAttribute("d").matchAll(/[ V]([\d.]+)/g)]`+
		`.map((match) => Math.round(100 - match[1])))].sort((a, b) => a - b)`, selector)
}

func TestHalfAnHourOfHistory(t *testing.T) {
	t.Parallel()
	var history dashboard.History
	start := time.Now().Add(-dashboard.Retention)
	for step := range steps + 1 {
		if step < gapStep || step >= gapStep+gapSteps {
			history.Record(start.Add(time.Duration(step)*dashboard.Period), scriptedHost(step, start))
		}
	}
	server := httptest.NewServer(dashboard.Handler(func(http.ResponseWriter, *http.Request) (dashboard.Snapshot, bool) {
		return scriptedHost(steps, start), true
	}, &history))
	defer server.Close()

	b := browser.Start(t)
	b.Open(server.URL)
	b.AwaitText(".spark", "min ago")
	must.Equal(t, "the highest point of the GPU's thinned plot", b.Run(levels(".spark .line.used")+".at(-1)"), "100")
	must.Equal(t, "the compute of a tenant that is not measured",
		b.Text(row("recommendations/retrieval/server")+" .col-compute"), "unknown request 10.1%")
	checkLayout(t, b, "history")

	b.Click(row("recommendations/ranking/server") + " a")
	const memory, compute = ".plot:first-child ", ".plot:last-child "
	b.AwaitText(memory, "Used 6 GiB Limit 16 GiB", "20 GiB")
	must.Equal(t, "the levels of the memory in use, out of 20 GiB", b.Run(levels(memory+".line.used")), "30")
	must.Equal(t, "the levels of the limit", b.Run(levels(memory+".line.limit")), "40,80")
	must.Equal(t, "the highest compute", b.Run(levels(compute+".line.used")+".at(-1)"), "100")
	must.Equal(t, "the parts of a line, around the time with no samples",
		b.Run(`document.querySelector(".line.used").getAttribute("d").match(/M/g).length`), "2")
	checkLayout(t, b, "history-tenant")

	b.Run(`document.querySelector(".canvas").focus()`)
	b.Press("Home")
	b.Run(`document.querySelector(".canvas").dispatchEvent(new PointerEvent("pointerleave"))`)
	b.AwaitText(memory, "Used 6 GiB Limit 8 GiB", "at "+start.Format(time.TimeOnly))
}
