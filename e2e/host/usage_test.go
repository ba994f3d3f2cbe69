package host

import (
	"fmt"
	"math"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestExportsOfHostsMerge(t *testing.T) {
	t.Parallel()
	var paths []string
	var want float64
	var h rig.Host
	for range 2 {
		h = rig.StartHost(t, "h100:1")
		export := func() {
			paths = append(paths, h.WriteFile(fmt.Sprint(len(paths), ".json"),
				"\ufeff"+must.Succeed(t, h.Prorata("usage", "--export"))))
		}
		for range 2 {
			must.Succeed(t, h.Prorata("run", "--shares", "10", "--", "true"))
			h.AwaitGrants(0)
			export()
		}
		want += h.Chargeback().Total.ShareHours
	}
	if got := h.Chargeback(append(paths, paths[0])...).Total.ShareHours; want == 0 || math.Abs(got-want) > 1e-12 {
		t.Fatalf("the exports come to %v share-hours, and the hosts to %v", got, want)
	}
	must.Equal(t, "rows long ago",
		len(h.Chargeback("--until", "2020-01-01").Rows)+len(h.Chargeback("--until", "2020-01-01", paths[0]).Rows), 0)
	must.Fail(t, h.Prorata("usage", h.WriteFile("sums.json", must.Succeed(t, h.Prorata("usage", "--json")))),
		"sums.json", "prorata usage --export")
	must.Fail(t, h.Prorata("usage", "--by", "team"), "meta.KEY")
	must.Fail(t, h.Prorata("usage", "--since", "yesterday"), "2026-01-31")
	must.Fail(t, h.Prorata("explain", "nothing"), "no record", `"nothing"`)
}

func TestExplainTellsOfRefusalsAndKills(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:2").WithKillingEnforcer().WithMetrics().MustStart()
	must.Succeed(t, h.Prorata("run", "--memory", "1GiB", "--", "sh", "-c", `echo take=2GiB | "$0" - || true`,
		h.Tree.Probe()))
	h.AwaitGrants(0)
	must.Contain(t, must.Succeed(t, h.Prorata("explain", "sh")), "1 CUDA out-of-memory", "from 2 option(s)",
		"its command has exited")
	awaitEnforcerPass(h)
	h.AwaitMetric("prorata_device_kills_total", `device="0"`, 1)
	must.Contain(t, must.Succeed(t, h.Prorata("explain", h.Status().Breaches[0].Grants[0])),
		"limit 1 time(s)", "killed 1 process(es)", "killed pid")
}

func TestNPUsAreBilledByWhatTheySetAside(t *testing.T) {
	t.Parallel()
	need.Root(t)
	// 3 GiB takes a vNPU of two of the seven shares. A whole chip's peak includes what its driver holds.
	for request, c := range map[string]struct {
		shares      float64
		peak        string
		recommended int
	}{"--memory=3GiB": {2, "1 GiB", 1}, "--shares=7": {7, "2.8 GiB", 2}} {
		h := rig.NewHost(t, "310p3").WithMetrics()
		h.Config = "gpuInfoConfig: " + h.WriteFile("prices.yaml",
			"[{model: 310P3, fullModelName: 310P3, vendor: Huawei, costPerHour: 0.7}]")
		tenant, err := testbed.StartDaemon(h.MustStart().Prorata("run", request, "--", "npu-smi", "take", "1024",
			"wait"), filepath.Join(h.Dir, "tenant.log"))
		must.NoError(t, err)
		t.Cleanup(func() { _ = tenant.Stop(syscall.SIGKILL) })
		must.AwaitText(t, tenant.Log, "took 1024 MiB")
		h.AwaitMetric("prorata_grant_memory_measured_bytes", `workload="npu-smi"`, rig.GiB)
		must.AwaitText(t, func() string { return rig.SingleSpaced(must.Succeed(t, h.Prorata("explain", "npu-smi"))) },
			"Peak memory "+c.peak)
		_ = tenant.Stop(syscall.SIGKILL)
		h.AwaitGrants(0)

		histories, err := h.Client().Stories(t.Context(), "npu-smi")
		must.NoError(t, err)
		want, report := c.shares*histories[0].Ended.Sub(histories[0].Created).Hours(), h.Chargeback()
		if math.Abs(report.Total.ShareHours-want) > 1e-12 || math.Abs(report.Total.Cost-want*0.1) > 1e-12 {
			t.Fatalf("%s comes to %+v, want %v share-hours at 0.1 each", request, report.Total, want)
		}
		must.Equal(t, "the recommended shares", report.Advice[0].Recommended, c.recommended)
	}
}
