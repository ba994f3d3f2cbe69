package nomad

import (
	"errors"
	"fmt"
	"testing"
	"time"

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

// startWaitingBehindAPurgedTask leaves the job "waiting" in Reserve, behind a task that has all of the GPU and is
// slow to stop.
func startWaitingBehindAPurgedTask(t *testing.T) *nomadrig.Cluster {
	c := nomadrig.NewCluster(t, "h100:1").Following().Up()
	script := fmt.Sprintf(`trap "" INT TERM; exec %s take=40GiB wait`, c.Tree.Probe())
	slow := testbed.Job("slow", "raw_exec", []string{"/bin/sh", "-c", script}, testbed.Shares(100))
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
	c.Submit(c.Job("waiting", "raw_exec", "info wait", testbed.Shares(100)))
	rig.AwaitLog(t, c.Daemon, "Nomad has given its shares to another task")
	return c
}

func TestAPurgedTaskThatWasWaitingDoesNotEvictItsSuccessor(t *testing.T) {
	t.Parallel()
	c := startWaitingBehindAPurgedTask(t)
	purge(c, "waiting")
	// This one fits beside what the slow task still holds, and so has its grant while the other would still wait.
	c.Submit(c.Job("next", "raw_exec", "info wait", testbed.Shares(10)))
	must.Equal(t, "the result of the successor's query", c.Steps("next", 1)[0].Number("result"), 0)
	rig.AwaitLog(t, c.Daemon, "refused a request")
	c.AwaitJobs("next")
}

func TestTheGrantOfAPurgedTaskIsFreed(t *testing.T) {
	t.Parallel()
	c := startWaitingBehindAPurgedTask(t)
	purge(c, "waiting")
	rig.AwaitLog(t, c.Daemon, "Nomad no longer knows its allocation")
	c.AwaitGrants(0)

	// So is one whose allocation was gone before the hypervisor ever listed it.
	c.Reserve(api.Request{ShareIDs: c.Status().Devices[0].ShareIDs()[:1]})
	c.AwaitGrants(0)
}
