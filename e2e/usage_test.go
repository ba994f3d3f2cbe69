package e2e

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	bill "github.com/prorata-gpu/prorata/internal/cli/billing"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func (h host) bill(args ...string) (report bill.Report) {
	h.t.Helper()
	check(h.t, json.Unmarshal([]byte(succeed(h.t, h.Prorata(append([]string{"usage", "--json"}, args...)...))), &report))
	return report
}

func TestANomadJobIsBilledAndExplainedAfterItHasEnded(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").following()
	c.Config = "usage: {metaKeys: [team]}\ngpuInfoConfig: " + c.file("prices.yaml", readText(t, "../examples/config/gpu-info.yaml"))
	c.host = c.monitored()
	c.up()
	job := testbed.Job(awkwardName, "raw_exec", []string{"/bin/sh", "-c", "(echo take=3696MiB; sleep 1000) | " + c.Tree.Probe() + " -"}, testbed.Shares(40))
	job.Name, job.Meta = new("awkward"), map[string]string{"team": "@vision", "password": "hunter2"}
	c.submit(job)
	c.awaitJobs(awkwardName)
	grant := c.status().Grants[0]
	c.awaitMetric("prorata_grant_memory_measured_bytes", fmt.Sprintf(`allocation=%q`, grant.Nomad.AllocationID), 4*GiB)
	contains(t, c.scrape(), `namespace="default"`, `task="`+testbed.TaskName+`"`)
	c.stopJob(awkwardName)
	c.awaitJobs()
	check(t, c.Stop(syscall.SIGTERM))
	c.start()

	contains(t, succeed(t, c.Prorata("explain", grant.Nomad.AllocationID[:8])),
		grant.ID, "default/"+awkwardPrinted, "its task has finished", "Nomad's scheduler chose", "40 share(s): 31.67 GiB", "Peak memory  4 GiB")
	stories, err := c.Client().Stories(t.Context(), awkwardName)
	check(t, err)
	want := 40 * stories[0].Ended.Sub(stories[0].Created).Hours()
	report := c.bill("--by", "job,meta.team")
	if row := report.Rows[0]; len(report.Rows) != 1 || math.Abs(row.ShareHours-want) > 1e-12 || math.Abs(row.Cost-want*0.025) > 1e-12 {
		t.Fatalf("the rows are %+v, want one of %v share-hours at 2.5 a card", report.Rows, want)
	}
	equal(t, "the recommended shares", report.Advice[0].Recommended, 7)
	contains(t, succeed(t, c.Prorata("usage")), awkwardPrinted, "7: for its peak memory")
	lines, err := csv.NewReader(strings.NewReader(succeed(t, c.Prorata("usage", "--csv", "--by", "job,meta.team")))).ReadAll()
	check(t, err)
	equal(t, "the cells", strings.Join(lines[1][:2], " "), "'"+awkwardPrinted+" '@vision")
	contains(t, succeed(t, c.Prorata("usage", "--by", "meta.password")), "only the keys in its usage.metaKeys")
}

func TestExportsOfHostsMerge(t *testing.T) {
	t.Parallel()
	var paths []string
	var want float64
	var h host
	for range 2 {
		h = startHost(t, "h100:1")
		export := func() {
			paths = append(paths, h.file(fmt.Sprint(len(paths), ".json"), "\ufeff"+succeed(t, h.Prorata("usage", "--export"))))
		}
		for range 2 {
			succeed(t, h.Prorata("run", "--shares", "10", "--", "true"))
			h.awaitGrants(0)
			export()
		}
		want += h.bill().Total.ShareHours
	}
	if got := h.bill(append(paths, paths[0])...).Total.ShareHours; want == 0 || math.Abs(got-want) > 1e-12 {
		t.Fatalf("the exports come to %v share-hours, and the hosts to %v", got, want)
	}
	equal(t, "rows long ago", len(h.bill("--until", "2020-01-01").Rows)+len(h.bill("--until", "2020-01-01", paths[0]).Rows), 0)
	fail(t, h.Prorata("usage", h.file("sums.json", succeed(t, h.Prorata("usage", "--json")))), "sums.json is not what `prorata usage --export` writes")
	fail(t, h.Prorata("usage", "--by", "team"), "meta.KEY")
	fail(t, h.Prorata("usage", "--since", "yesterday"), "2026-01-31")
	fail(t, h.Prorata("explain", "nothing"), "remembers no grant")
}

func TestExplainTellsOfRefusalsAndKills(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:2").killing().monitored().start()
	succeed(t, h.Prorata("run", "--memory", "1GiB", "--", "sh", "-c", `echo take=2GiB | "$0" - || true`, h.Tree.Probe()))
	h.awaitGrants(0)
	contains(t, succeed(t, h.Prorata("explain", "sh")), "1 allocation(s)", "chose it of 2 option(s)", "its command has exited")
	h.outlast()
	h.awaitMetric("prorata_device_kills_total", `device="0"`, 1)
	contains(t, succeed(t, h.Prorata("explain", h.status().Breaches[0].Grants[0])), "1 process(es), in 1 breach(es)", "killed pid")
}

func TestNPUsAreBilledByWhatTheySetAside(t *testing.T) {
	t.Parallel()
	needRoot(t)
	// 3 GiB takes a vNPU of two of the seven shares. A whole chip's peak includes what its driver holds.
	for request, c := range map[string]struct {
		shares      float64
		peak        string
		recommended int
	}{"--memory=3GiB": {2, "1 GiB", 1}, "--shares=7": {7, "2.8 GiB", 2}} {
		h := newHost(t, "310p3").monitored()
		h.Config = "gpuInfoConfig: " + h.file("prices.yaml", "[{model: 310P3, fullModelName: 310P3, vendor: Huawei, costPerHour: 0.7}]")
		tenant, err := testbed.StartDaemon(h.start().Prorata("run", request, "--", "npu-smi", "take", "1024", "wait"), filepath.Join(h.Dir, "tenant.log"))
		check(t, err)
		t.Cleanup(func() { _ = tenant.Stop(syscall.SIGKILL) })
		awaitText(t, tenant.Log, "took 1024 MiB")
		h.awaitMetric("prorata_grant_memory_measured_bytes", `workload="npu-smi"`, GiB)
		awaitText(t, func() string { return succeed(t, h.Prorata("explain", "npu-smi")) }, "Peak memory  "+c.peak)
		_ = tenant.Stop(syscall.SIGKILL)
		h.awaitGrants(0)

		stories, err := h.Client().Stories(t.Context(), "npu-smi")
		check(t, err)
		want, report := c.shares*stories[0].Ended.Sub(stories[0].Created).Hours(), h.bill()
		if math.Abs(report.Total.ShareHours-want) > 1e-12 || math.Abs(report.Total.Cost-want*0.1) > 1e-12 {
			t.Fatalf("%s comes to %+v, want %v share-hours at 0.1 each", request, report.Total, want)
		}
		equal(t, "the recommended shares", report.Advice[0].Recommended, c.recommended)
	}
}
