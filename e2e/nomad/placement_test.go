package nomad

import (
	"fmt"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestNomadSeesACordon(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:2").Following().Up()
	must.Succeed(t, c.Prorata("cordon", "0", "--reason", "new fan"))
	c.AwaitShares(100, "cordoned: new fan")
	c.Submit(c.Job("first", "raw_exec", "info wait", testbed.Shares(100)))
	c.Steps("first", 2)
	must.Equal(t, "its GPU", c.GPUsOf(c.Status().Grants[0]), "1")

	c.Submit(c.Job("waiting", "raw_exec", "info wait", testbed.Shares(100)))
	must.Succeed(t, c.Prorata("uncordon", "0"))
	c.Steps("waiting", 2)
}

func TestNomadJobsInAPool(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "a100-pcie:8").Following()
	c.Config = rig.PooledConfig
	groups := c.Up().AwaitShares(800, "").NodeResources.Devices
	must.Equal(t, "groups", len(groups), 1)
	must.Equal(t, "attributes", fmt.Sprint(groups[0].Attributes["layout"], groups[0].Attributes["devices"],
		groups[0].Attributes["shares"]), "pooled 8 100")
	start := func(job string, shares uint64) string {
		c.Submit(c.Job(job, "raw_exec", "devices wait", testbed.Shares(shares)))
		c.Steps(job, 2)
		grants := c.Status().Grants
		return c.GPUsOf(grants[len(grants)-1])
	}
	must.Equal(t, "two halves", start("half", 50)+start("other-half", 50), "00")
	must.Equal(t, "four whole GPUs", start("four", 400), "4 5 6 7")
	must.Equal(t, "what the task sees", c.Steps("four", 2)[0].Number("count"), 4)
	must.Equal(t, "three quarters of two", start("two", 150), "2 3")
	must.Equal(t, "most of the last", start("most", 60), "1")

	// Nomad counts 90 free shares, of which no GPU has more than 40.
	job := c.Job("unlucky", "raw_exec", "info wait", testbed.Shares(50))
	// The test asks for the second attempt. Nomad reports a failed Reserve 4 s late, so after a delay of 5 s it
	// would replace the allocation the moment that it shows as failed.
	job.TaskGroups[0].ReschedulePolicy = nomadrig.Rescheduled(1)
	job.TaskGroups[0].ReschedulePolicy.Delay = new(30 * time.Minute)
	c.Submit(job)
	must.Contain(t, testbed.Events(c.AwaitStatus("unlucky", nomad.AllocClientStatusFailed)),
		"insufficient capacity for 50 share(s)", "fragmented", "has 40 of 100 shares free")
	c.StopJob("half")
	c.AwaitJobs("four", "most", "other-half", "two")
	_, _, err := c.Nomad.Jobs().EvaluateWithOpts("unlucky", nomad.EvalOptions{ForceReschedule: true}, nil)
	must.NoError(t, err)
	c.AwaitStatus("unlucky", nomad.AllocClientStatusRunning)
	c.AwaitJobs("four", "most", "other-half", "two", "unlucky")

	// A cordon takes only the GPU's free shares from the pool, and its tasks keep theirs.
	must.Succeed(t, c.Prorata("cordon", "1"))
	c.AwaitShares(760, "device 1 is cordoned")
	must.Eventually(t, func() error {
		stats := must.Succeed(t, c.Agent.Command("node", "status", "-self", "-stats"))
		if !strings.Contains(stats, "[device 7]") {
			return fmt.Errorf("the stats lack device 7:\n%s", stats)
		}
		return nil
	})
}
