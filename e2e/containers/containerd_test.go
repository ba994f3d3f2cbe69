package containers

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func eachContainerd(t *testing.T, test func(*testing.T, *enginerig.Containerd)) {
	t.Parallel()
	for version := range enginerig.CRISettings {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			need.Root(t)
			test(t,
				enginerig.MachineOn(rig.NewHost(t,
					enginerig.NeedingNodes("h100:2")).Public().WithMetrics().MustStart()).NewContainerd(version))
		})
	}
}

func TestShimGivesAContainerItsShare(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *enginerig.Containerd) {
		id := c.Up().ID("a")
		running := c.RunHolder(id)
		grant := c.CheckShare(running, true)
		c.AwaitMetric("prorata_grant_memory_used_bytes", fmt.Sprintf(`workload=%q,container=%[1]q}`, id),
			15*rig.GiB+rig.ContextBytes)
		for _, verb := range []string{"pause", "resume", "ps", "metrics"} {
			must.Succeed(t, c.Command(c.Ctr("tasks", verb, id)...))
		}
		must.Equal(t, "a further process's status",
			must.Run(t, c.Command(c.Ctr("tasks", "exec", "--exec-id", "b", id, "sh", "-c", "exit 7")...)).Code, 7)

		c.Restart()
		c.CheckExec(running)
		c.CheckNodes(running, grant)
		running.Kill()
		c.AwaitGrants(0)
	})
}

func TestKilledShimLeavesNoGrant(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *enginerig.Containerd) {
		c.AwaitHolder(c.Up().RunHolder(c.ID("a")))
		killParent(t, c.AwaitGrants(1)[0].Process.PID)
		c.AwaitGrants(0)
		must.Equal(t, "the memory still held", c.Held(), 0)
	})
}

func TestShimRefusesAndSaysWhy(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *enginerig.Containerd) {
		c.Up()
		try := func(name, flags string, command ...string) *exec.Cmd {
			return c.Command(c.RunArgs(c.ID(name), "--rm --runtime "+enginerig.ShimName+" "+flags, command...)...)
		}
		must.Fail(t, try("a", "--annotation prorata/shares=101", "true"),
			"prorata: insufficient capacity for 101 share(s)")
		must.Fail(t, try("b", "--annotation prorata/memory=4GB", "true"),
			`annotation "prorata/memory": "4GB" is ambiguous`)
		must.Fail(t, try("c", "--annotation prorata/shares=1", "missing"), `"missing"`)
		c.AwaitGrants(0)

		// A container that asks for nothing needs no hypervisor, and cannot tell the shim from runc's.
		c.Crash()
		inspect := []string{"sh", "-c", `env; ls -A /dev /etc; while read -r _ at _; do echo $at; done </proc/mounts`}
		plain := must.Succeed(t, c.Command(c.RunArgs(c.ID("d"), "--rm", inspect...)...))
		must.Contain(t, plain, "NVIDIA_VISIBLE_DEVICES=all")
		must.Equal(t, "a plain container", must.Succeed(t, try("e", "", inspect...)), plain)
		must.Fail(t, try("f", "--annotation prorata/shares=1", "true"), "cannot connect to the hypervisor")
	})
}
