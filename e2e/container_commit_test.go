package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

const committedImage = "localhost/committed:1"

// checkCommittedImage commits a task that has 40 shares, and runs the image while that task lives and after it.
func (d docker) checkCommittedImage() {
	t := d.t
	d.submit(d.job("first", onCard(0, 40)))
	d.m.awaitOutput(d.task("first"), "wait result=0\n")
	first := testbed.TaskName + "-" + d.awaitStatus("first", nomad.AllocClientStatusRunning).ID
	succeed(t, d.m.command(d.cli("commit", first, committedImage)...))

	const script = "cuda-probe info; ls /dev; env"
	task := func(name string, devices ...*nomad.RequestedDevice) string {
		job := d.job(name, devices...)
		taskOf(job).SetConfig("image", committedImage).SetConfig("command", "/bin/sh").SetConfig("args", []string{"-c", script})
		d.submit(job)
		return d.finishedOutput(name)
	}
	hasNoGPU := func(output string) {
		t.Helper()
		for _, sign := range []string{"total=", "nvidia0", "PRORATA_", "LD_PRELOAD"} {
			equal(t, fmt.Sprintf("whether %q is in %s", sign, output), strings.Contains(output, sign), false)
		}
	}
	for _, round := range []string{"beside", "after"} {
		output := task(round+"-ten", onCard(0, 10))
		contains(t, output, fmt.Sprintf("total=%d ", 10*h100Share))
		equal(t, "the grants in "+output, strings.Count(output, "PRORATA_GRANT_"), 1)
		equal(t, "whether LD_PRELOAD is in "+output, strings.Contains(output, "LD_PRELOAD"), false)
		hasNoGPU(task(round + "-none"))
		hasNoGPU(succeed(t, d.m.command(d.cli("run", "--rm", "--pull=never", "--network=none", committedImage, "sh", "-c", script)...)))
		if round == "beside" {
			d.awaitJobs("first")
			equal(t, "the first task's container", d.status().Grants[0].Container.ID+"\n",
				succeed(t, d.m.command(d.cli("inspect", "--format", "{{.Id}}", first)...)))
			d.stopJob("first")
			d.awaitGrants(0)
		}
	}
}

func TestACommittedImageDoesNotKeepItsTasksGrant(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "h100:2").keepContainers()
	d.following().up()
	d.load(d.m.newImage())
	d.checkCommittedImage()

	// Another engine has only the spec to go by. It needs no hypervisor for an image that asks for nothing.
	archive := d.Dir + "/committed.tar"
	succeed(t, d.m.command(d.cli("save", "--output", archive, committedImage)...))
	c := machineOn(d.host).newContainerd("1.6")
	c.launch()
	succeed(t, c.command(c.ctr("images", "import", archive)...))
	run := func(name, flags string, command ...string) string {
		args := c.runArgs(c.id(name), "--rm --runtime "+shimName+flags, command...)
		args[slices.Index(args, imageName)] = committedImage
		return succeed(t, c.command(args...))
	}
	contains(t, run("a", " --annotation prorata/shares=5", "cuda-probe", "info"), fmt.Sprintf("total=%d ", 5*h100Share))
	d.crash()
	equal(t, "whether a grant is left", strings.Contains(run("b", "", "env"), "PRORATA_"), false)
}
