package nomad

import (
	"encoding/csv"
	"fmt"
	"math"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestANomadJobIsBilledAndExplainedAfterItHasEnded(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Following()
	c.Config = "usage: {metaKeys: [team]}\ngpuInfoConfig: " + c.WriteFile("prices.yaml",
		must.ReadFile(t, "../../examples/config/gpu-info.yaml"))
	c.Host = c.WithMetrics()
	c.Up()
	job := testbed.Job(rig.AwkwardName, "raw_exec",
		[]string{"/bin/sh", "-c", "(echo take=3696MiB; sleep 1000) | " + c.Tree.Probe() + " -"}, testbed.Shares(40))
	job.Name, job.Meta = new("awkward"), map[string]string{"team": "@vision", "password": "hunter2"}
	c.Submit(job)
	c.AwaitJobs(rig.AwkwardName)
	grant := c.Status().Grants[0]
	c.AwaitMetric("prorata_grant_memory_measured_bytes",
		fmt.Sprintf(`allocation=%q`, grant.Nomad.AllocationID), 4*rig.GiB)
	must.Contain(t, c.Scrape(), `namespace="default"`, `task="`+testbed.TaskName+`"`)
	c.StopJob(rig.AwkwardName)
	c.AwaitJobs()
	must.NoError(t, c.Stop(syscall.SIGTERM))
	c.MustStart()

	must.Contain(t, rig.SingleSpaced(must.Succeed(t, c.Prorata("explain", grant.Nomad.AllocationID[:8]))),
		grant.ID, "default/"+rig.AwkwardPrinted, "its allocation has ended", "Nomad's scheduler chose",
		"Granted 40 share(s)", "Memory limit 31.67 GiB", "Peak memory 4 GiB")
	histories, err := c.Client().Stories(t.Context(), rig.AwkwardName)
	must.NoError(t, err)
	want := 40 * histories[0].Ended.Sub(histories[0].Created).Hours()
	report := c.Chargeback("--by", "job,meta.team")
	row := report.Rows[0]
	if len(report.Rows) != 1 || math.Abs(row.ShareHours-want) > 1e-12 || math.Abs(row.Cost-want*0.025) > 1e-12 {
		t.Fatalf("the rows are %+v, want one of %v share-hours at 2.5 a GPU", report.Rows, want)
	}
	must.Equal(t, "the recommended shares", report.Advice[0].Recommended, 7)
	must.Contain(t, must.Succeed(t, c.Prorata("usage")), rig.AwkwardPrinted, "7: for memory only")
	lines, err := csv.NewReader(
		strings.NewReader(must.Succeed(t, c.Prorata("usage", "--csv", "--by", "job,meta.team")))).ReadAll()
	must.NoError(t, err)
	must.Equal(t, "the cells", strings.Join(lines[1][:2], " "), "'"+rig.AwkwardPrinted+" '@vision")
	must.Contain(t, must.Succeed(t, c.Prorata("usage", "--by", "meta.password")), "only the keys in its usage.metaKeys")
}
