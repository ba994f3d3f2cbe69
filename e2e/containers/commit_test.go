package containers

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const committedImage = "localhost/committed:1"

// checkCommittedImage commits a task that has 40 shares, and runs the image while that task lives and after it.
func (d docker) checkCommittedImage() {
	t := d.T
	d.Submit(d.job("first", nomadrig.OnGPU(0, 40)))
	d.m.AwaitOutput(d.task("first"), "wait result=0\n")
	first := testbed.TaskName + "-" + d.AwaitStatus("first", nomad.AllocClientStatusRunning).ID
	must.Succeed(t, d.m.Command(d.cli("commit", first, committedImage)...))

	const script = "cuda-probe info; ls /dev; env"
	task := func(name string, devices ...*nomad.RequestedDevice) string {
		job := d.job(name, devices...)
		nomadrig.TaskOf(job).SetConfig("image", committedImage).SetConfig("command", "/bin/sh").SetConfig("args",
			[]string{"-c", script})
		d.Submit(job)
		return d.finishedOutput(name)
	}
	hasNoGPU := func(output string) {
		t.Helper()
		for _, sign := range []string{"total=", "nvidia0", "PRORATA_", "LD_PRELOAD"} {
			must.Equal(t, fmt.Sprintf("whether %q is in %s", sign, output), strings.Contains(output, sign), false)
		}
	}
	for _, round := range []string{"beside", "after"} {
		output := task(round+"-ten", nomadrig.OnGPU(0, 10))
		must.Contain(t, output, fmt.Sprintf("total=%d ", 10*rig.H100Share))
		must.Equal(t, "the grants in "+output, strings.Count(output, "PRORATA_GRANT_"), 1)
		must.Equal(t, "whether LD_PRELOAD is in "+output, strings.Contains(output, "LD_PRELOAD"), false)
		hasNoGPU(task(round + "-none"))
		hasNoGPU(must.Succeed(t,
			d.m.Command(d.cli("run", "--rm", "--pull=never", "--network=none", committedImage, "sh", "-c", script)...)))
		if round == "beside" {
			d.AwaitJobs("first")
			must.Equal(t, "the first task's container", d.Status().Grants[0].Container.ID+"\n",
				must.Succeed(t, d.m.Command(d.cli("inspect", "--format", "{{.Id}}", first)...)))
			d.StopJob("first")
			d.AwaitGrants(0)
		}
	}
}

func TestACommittedImageDoesNotKeepItsTasksGrant(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "h100:2").keepContainers()
	d.Following().Up()
	d.load(d.m.NewImage())
	d.checkCommittedImage()

	// Another engine has only the spec to go by. It needs no hypervisor for an image that asks for nothing.
	archive := d.Dir + "/committed.tar"
	must.Succeed(t, d.m.Command(d.cli("save", "--output", archive, committedImage)...))
	c := enginerig.MachineOn(d.Host).NewContainerd("1.6")
	c.Launch()
	must.Succeed(t, c.Command(c.Ctr("images", "import", archive)...))
	run := func(name, flags string, command ...string) string {
		args := c.RunArgs(c.ID(name), "--rm --runtime "+enginerig.ShimName+flags, command...)
		args[slices.Index(args, enginerig.ImageName)] = committedImage
		return must.Succeed(t, c.Command(args...))
	}
	must.Contain(t, run("a", " --annotation prorata/shares=5", "cuda-probe", "info"),
		fmt.Sprintf("total=%d ", 5*rig.H100Share))
	d.Crash()
	must.Equal(t, "whether a grant is left", strings.Contains(run("b", "", "env"), "PRORATA_"), false)
}
