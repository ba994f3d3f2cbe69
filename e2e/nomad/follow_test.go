package nomad

import (
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestAWrongNodeIDIsReported(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Following().Up()
	node, err := testbed.Node(c.Nomad)
	must.NoError(t, err)
	for _, id := range []string{node.ID[:8], "00000000" + node.ID[8:]} {
		must.Succeed(t, c.Reload("nomad: {nodeID: %q}", id))
		c.AwaitWarning(`"`+id+`"`, "nomad.nodeID")
		must.Equal(t, "following", c.Status().FollowingNomad, false)
		c.Diagnose("fault nomad-api: the full ID")
	}
	must.Succeed(t, c.Reload("nomad: {nodeID: %q}", node.ID))
	c.Submit(c.Job("a", "raw_exec", "info wait", testbed.Shares(10)))
	c.AwaitJobs("a")
}
