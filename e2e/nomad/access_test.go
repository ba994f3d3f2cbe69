package nomad

import (
	"errors"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestTheHypervisorFollowsASecuredNomadAndTrustsNoAbsence(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	setPolicy := c.Secured()
	// These tasks do not start CUDA, so nothing but Nomad's word keeps their grants.
	for _, job := range []string{"a", "b", "c"} {
		c.Submit(testbed.Job(job, "raw_exec", []string{"/bin/sleep", "1000"}, testbed.Shares(10)))
	}
	c.AwaitJobs("a", "b", "c")
	must.Equal(t, "following", c.Status().FollowingNomad, true)
	c.StopJob("a")
	c.AwaitJobs("b", "c")

	// A listing that the ACL has filtered, and then one that fails.
	setPolicy(func(rules string) string { return strings.Replace(rules, `namespace "*"`, `namespace "other"`, 1) })
	c.StopJob("b")
	c.AwaitWarning(`namespace "default"`, "token that has read-job")
	c.AwaitJobs("b", "c")
	setPolicy(func(rules string) string { return strings.Replace(rules, "node {", "quota {", 1) })
	c.AwaitWarning("node:read")
	c.AwaitJobs("b", "c")

	// Nomad forgets the stopped job before the hypervisor can see how it ended.
	stopped := c.AwaitStatus("b", nomad.AllocClientStatusComplete)
	_, _, err := c.Nomad.Jobs().Deregister("b", true, nil)
	must.NoError(t, err)
	must.Eventually(t, func() error {
		must.NoError(t, c.Nomad.System().GarbageCollect())
		if _, _, err := c.Nomad.Allocations().Info(stopped.ID, nil); err == nil {
			return errors.New("the allocation has not been collected")
		}
		return nil
	})
	setPolicy(strings.Clone)
	c.AwaitJobs("c")
}
