package e2e

import (
	"testing"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestAWrongNodeIDIsReported(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").following().up()
	node, err := testbed.Node(c.nomad)
	check(t, err)
	for _, id := range []string{node.ID[:8], "00000000" + node.ID[8:]} {
		succeed(t, c.reload("nomad: {nodeID: %q}", id))
		c.awaitWarning(id + `" of nomad.nodeID`)
		equal(t, "following", c.status().FollowingNomad, false)
		c.diagnose("fault nomad-api: the whole id")
	}
	succeed(t, c.reload("nomad: {nodeID: %q}", node.ID))
	c.submit(c.job("a", "raw_exec", "info wait", testbed.Shares(10)))
	c.awaitJobs("a")
}
