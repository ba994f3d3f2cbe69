package operator

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestOperatorSizesAndCountsSwappableJobs(t *testing.T) {
	t.Parallel()
	f := operatorrig.StartFleet(t, func(string) string { return "t4:2" }, 1)
	host := rig.Host{Host: f.Clients["a0"].Host, T: t}
	// A share has about 150 MiB. Only the second GPU's region can hold 1 GiB.
	must.Succeed(t, host.Reload(`{swapMemory: 6GiB, deviceSharing: [
		{uuid: %s, sharesPerGpu: 100, swap: {shares: 4, factor: 4, unswappable: 64MiB}},
		{sharesPerGpu: 100, swap: {shares: 10, factor: 2, unswappable: 64MiB}}]}`, host.Status().Devices[0].UUID))
	must.Eventually(t, func() error {
		node, err := f.Node("a0")
		if err == nil && len(node.NodeResources.Devices) != 4 {
			err = fmt.Errorf("the node has %d device groups", len(node.NodeResources.Devices))
		}
		return err
	})
	c := teams{f, map[string]string{"research": f.NewTeam("research")}, filepath.Join(t.TempDir(), "quotas.yaml")}
	c.write("namespace: research, limit: 0.05")
	research := c.at(c.StartOperator("--quotas", c.file).Endpoint, "research")
	with := func(job *nomad.Job, blocks ...*nomad.RequestedDevice) *nomad.Job {
		nomadrig.TaskOf(job).Resources.Devices = blocks
		return job
	}

	research.Refuses(with(operatorrig.Sleeper("large", 1), testbed.Swappable(11)), http.StatusBadRequest,
		"no GPU's swap region can hold 11 shares; the largest holds 10")
	research.Refuses(with(sized("huge", 1, "2GiB"), testbed.Swappable(1)), http.StatusBadRequest,
		"no GPU's swap region gives one task 2 GiB")
	research.Refuses(with(operatorrig.Sleeper("mixed", 1), testbed.Shares(1), testbed.Swappable(1)),
		http.StatusBadRequest, "must be the task's only device block for GPUs")

	// Each is 7 shares, and counts as 0.035 of a GPU. So the limit allows one, where Nomad has room for two.
	research.Submit(with(sized("notebooks", 2, "1GiB"), testbed.Swappable(1)))
	c.awaitShares("notebooks", "a0:7")
	grant := host.Status().Grants[0]
	must.Equal(t, "swappable, and its GPU", fmt.Sprint(grant.Swappable, " ", host.GPUsOf(grant)), "true 1")
	must.AwaitText(t, func() string { return must.Succeed(t, research.Prorata("quota")) }, "0.035", "notebooks",
		"Swappable shares count at their guaranteed part")

	// A size with no block is never swappable.
	research.Submit(sized("guaranteed", 1, "100MiB"))
	must.Equal(t, "its type", firstBlock(c.AwaitRunning("guaranteed", 1)[0]).Type, "share")
}
