package nomad

import (
	"errors"
	"fmt"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func purge(c *nomadrig.Cluster, job string) {
	_, _, err := c.Nomad.Jobs().Deregister(job, true, nil)
	must.NoError(c.T, err)
}

// waitBehindAPurgedTask leaves the job "waiting" in the Reserve of its first block, behind a task that has all of
// GPU 0 and is slow to stop.
func waitBehindAPurgedTask(c *nomadrig.Cluster, blocks ...*nomad.RequestedDevice) {
	t := c.T
	script := fmt.Sprintf(`trap "" INT TERM; exec %s take=40GiB wait`, c.Tree.Probe())
	slow := testbed.Job("slow", "raw_exec", []string{"/bin/sh", "-c", script}, nomadrig.OnGPU(0, 100))
	nomadrig.TaskOf(slow).KillTimeout = new(20 * time.Second)
	c.Submit(slow)
	c.Steps("slow", 1)
	must.Eventually(t, func() error {
		if c.AwaitGrants(1)[0].Devices[0].MemoryMeasuredBytes < 40*rig.GiB {
			return errors.New("the enforcer has yet to see the task's memory")
		}
		return nil
	})

	purge(c, "slow")
	c.Submit(c.Job("waiting", "raw_exec", "info wait", blocks...))
	rig.AwaitLog(t, c.Daemon, "Nomad has released its shares and reused them")
}

func TestAPurgedTaskThatWasWaitingDoesNotEvictItsSuccessor(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Following().Up()
	waitBehindAPurgedTask(c, testbed.Shares(100))
	purge(c, "waiting")
	// This one fits beside what the slow task still holds, and so has its grant while the other would still wait.
	c.Submit(c.Job("next", "raw_exec", "info wait", testbed.Shares(10)))
	must.Equal(t, "the result of the successor's query", c.Steps("next", 1)[0].Number("result"), 0)
	rig.AwaitLog(t, c.Daemon, "request rejected")
	c.AwaitJobs("next")
}

func TestTheGrantOfAPurgedTaskIsFreed(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Following().Up()
	waitBehindAPurgedTask(c, testbed.Shares(100))
	purge(c, "waiting")
	rig.AwaitLog(t, c.Daemon, "its allocation was purged")
	c.AwaitGrants(0)

	// So is one whose allocation was gone before the hypervisor ever listed it.
	c.Reserve(api.Request{ShareIDs: c.Status().Devices[0].ShareIDs()[:1]})
	c.AwaitGrants(0)
}

func TestTheSecondBlockOfAPurgedTaskEvictsNobody(t *testing.T) {
	t.Parallel()
	for name, cluster := range map[string]func(*nomadrig.Cluster) *nomadrig.Cluster{
		"with API access": (*nomadrig.Cluster).Following,
		"without":         func(c *nomadrig.Cluster) *nomadrig.Cluster { return c },
	} {
		t.Run(name, func(t *testing.T) {
			c := cluster(nomadrig.NewCluster(t, "h100:2")).Up()
			waitBehindAPurgedTask(c, nomadrig.OnGPU(0, 100), nomadrig.OnGPU(1, 100))
			purge(c, "waiting")
			c.Submit(c.Job("next", "raw_exec", "info wait", nomadrig.OnGPU(1, 100)))
			c.Steps("next", 1)
			successor := c.Status().Grants[0].ID

			// Nomad's client logs the second block's failure, though the servers no longer know the allocation.
			rig.AwaitLog(t, c.Agent.Daemon, "since been assigned to another task")
			must.Equal(t, "the oldest grant", c.Status().Grants[0].ID, successor)
		})
	}
}
