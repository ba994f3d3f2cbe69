package nomad

import (
	"fmt"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestNomadPlacesSwappableTasksInTheRegion(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "t4:1").Following()
	c.Config = "swapMemory: 2GiB\n" +
		"deviceSharing: [{sharesPerGpu: 100, swap: {shares: 6, factor: 2, unswappable: 200MiB}}]"
	c.Up()
	sleeper := func(name string, blocks ...*nomad.RequestedDevice) *nomad.Job {
		return testbed.Job(name, "raw_exec", []string{"/bin/sleep", "1000"}, blocks...)
	}
	failure := func(job string) string { return testbed.Events(c.AwaitStatus(job, nomad.AllocClientStatusFailed)) }

	// The first two fail in the plugin. Nomad counts their shares until it has heard so.
	c.Submit(sleeper("large", testbed.Swappable(7)), sleeper("mixed", testbed.Swappable(1), testbed.Shares(1)))
	must.Contain(t, failure("large"), "asks for 7 of nvidia/swap, but a task can have at most 6 (max_shares)")
	must.Contain(t, failure("mixed"), "a task with a block of nvidia/swap can have no other device block")

	c.Submit(sleeper("guaranteed", testbed.Shares(94)), sleeper("one", testbed.Swappable(4)),
		sleeper("two", testbed.Swappable(4)))
	c.AwaitJobs("guaranteed", "one", "two")
	for _, grant := range c.Status().Grants {
		want := map[bool]string{true: "false 94", false: "true 2"}[grant.Nomad.Job == "guaranteed"]
		must.Equal(t, "swappable, and the compute of "+grant.Nomad.Job,
			fmt.Sprint(grant.Swappable, grant.Devices[0].ComputePercent), want)
	}
	// Beside a third grant's unswappable memory, the first two could not be swapped in.
	c.AwaitShares(94+8, "the swap region is full")
	c.StopJob("two")
	c.AwaitJobs("guaranteed", "one")
	must.Equal(t, "the largest grant that fits now", c.Status().Devices[0].SwapUse.MaxShares, 4)
}
