package containers

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestATaskWithAShareKeepsItsVolumes(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "h100:1")
	d.Agent.Config = strings.Replace(d.Agent.Config, `= "docker"`, `= "docker,exec"`, 1)
	// The task prints to its writable volume. Nomad's logs can lack the output of a restarted docker task.
	const script = `exec >>"/local/out/$NOMAD_JOB_NAME"; echo no >/models/new; read -r weights </models/weights
		"$0" info; echo volumes weights=$weights result=0; exec sleep 1000`
	must.WriteFile(t, d.Dir+"/models/weights", "42\n")
	must.WriteFile(t, d.Dir+"/models/start", "#!/bin/sh\nexec /bin/sh -c \"$@\"\n")
	must.WriteFile(t, d.Dir+"/out/.keep", "")
	must.Succeed(t, d.m.Command("chmod", "777", d.Dir+"/models", d.Dir+"/out"))
	d.Agent.Config += fmt.Sprintf(
		"\nclient {\nhost_volume \"models\" { path = %q }\nhost_volume \"out\" { path = %q }\n}",
		d.Dir+"/models", d.Dir+"/out")
	d.Following().Up()
	d.load(d.m.NewImage())

	withVolumes := func(job *nomad.Job, probe, out string) *nomad.Job {
		nomadrig.TaskOf(job).SetConfig("command", "/models/start").SetConfig("args", []string{script, probe})
		job.TaskGroups[0].Volumes = map[string]*nomad.VolumeRequest{
			"a": {Name: "a", Type: "host", Source: "models", ReadOnly: true},
			"b": {Name: "b", Type: "host", Source: "out"},
		}
		nomadrig.TaskOf(job).VolumeMounts = []*nomad.VolumeMount{
			{Volume: new("a"), Destination: new("/models")}, {Volume: new("b"), Destination: &out},
		}
		return job
	}
	blocks := func() []*nomad.RequestedDevice {
		return []*nomad.RequestedDevice{nomadrig.OnGPU(0, 10), nomadrig.OnGPU(0, 15)}
	}
	const out = "${NOMAD_TASK_DIR}/out"
	alone := withVolumes(d.job("plugin-alone", blocks()...), "/bin/cuda-probe", out)
	nomadrig.TaskOf(alone).SetConfig("runtime", "runc")
	d.Submit(alone, withVolumes(d.job("wrapper", blocks()...), "/bin/cuda-probe", out),
		withVolumes(testbed.Job("exec", "exec", enginerig.Holder, blocks()...), rig.BuiltTree(t).Probe(), out))

	for _, job := range []string{"plugin-alone", "wrapper", "exec"} {
		for round := range 2 {
			var steps []testbed.Step
			must.Eventually(t, func() error {
				output, err := os.ReadFile(d.Dir + "/out/" + job)
				steps = testbed.ParseSteps(string(output))
				if len(steps) < 2*round+2 {
					return errors.Join(fmt.Errorf("job %s has written %q in round %d", job, output, round), err)
				}
				return nil
			})
			steps = steps[2*round:]
			must.Equal(t, "the memory of "+job, steps[0].Number("total"), enginerig.Quarter)
			must.Equal(t, "the weights of "+job, steps[1]["weights"], "42")
			if round == 0 {
				d.RestartTask(job) // Nomad now adds the volumes itself too
			}
		}
	}
	must.Equal(t, "what is in the read-only volume", must.Succeed(t, d.m.Command("ls", d.Dir+"/models")),
		"start\nweights\n")

	d.Submit(withVolumes(testbed.Job("unknown", "exec", enginerig.Holder, nomadrig.OnGPU(0, 1)),
		rig.BuiltTree(t).Probe(), "/${NOMAD_CPU_LIMIT}"))
	must.Contain(t, testbed.Events(d.AwaitStatus("unknown", nomad.AllocClientStatusFailed)),
		"uses ${NOMAD_CPU_LIMIT}, which prorata cannot interpolate")
}
