package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestATaskWithAShareKeepsItsVolumes(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "h100:1")
	d.agent.Config = strings.Replace(d.agent.Config, `= "docker"`, `= "docker,exec"`, 1)
	// The task prints to its writable volume. Nomad's logs can lack the output of a restarted docker task.
	const script = `exec >>"/local/out/$NOMAD_JOB_NAME"; echo no >/models/new; read -r weights </models/weights
		"$0" info; echo volumes weights=$weights result=0; exec sleep 1000`
	writeText(t, d.Dir+"/models/weights", "42\n")
	writeText(t, d.Dir+"/models/start", "#!/bin/sh\nexec /bin/sh -c \"$@\"\n")
	writeText(t, d.Dir+"/out/.keep", "")
	succeed(t, d.m.command("chmod", "777", d.Dir+"/models", d.Dir+"/out"))
	d.agent.Config += fmt.Sprintf("\nclient {\nhost_volume \"models\" { path = %q }\nhost_volume \"out\" { path = %q }\n}", d.Dir+"/models", d.Dir+"/out")
	d.following().up()
	d.load(d.m.newImage())

	withVolumes := func(job *nomad.Job, probe, out string) *nomad.Job {
		taskOf(job).SetConfig("command", "/models/start").SetConfig("args", []string{script, probe})
		job.TaskGroups[0].Volumes = map[string]*nomad.VolumeRequest{
			"a": {Name: "a", Type: "host", Source: "models", ReadOnly: true}, "b": {Name: "b", Type: "host", Source: "out"},
		}
		taskOf(job).VolumeMounts = []*nomad.VolumeMount{{Volume: new("a"), Destination: new("/models")}, {Volume: new("b"), Destination: &out}}
		return job
	}
	blocks := func() []*nomad.RequestedDevice { return []*nomad.RequestedDevice{onCard(0, 10), onCard(0, 15)} }
	const out = "${NOMAD_TASK_DIR}/out"
	alone := withVolumes(d.job("plugin-alone", blocks()...), "/bin/cuda-probe", out)
	taskOf(alone).SetConfig("runtime", "runc")
	d.submit(alone, withVolumes(d.job("wrapper", blocks()...), "/bin/cuda-probe", out),
		withVolumes(testbed.Job("exec", "exec", holder, blocks()...), builtTree(t).Probe(), out))

	for _, job := range []string{"plugin-alone", "wrapper", "exec"} {
		for round := range 2 {
			var steps []testbed.Step
			eventually(t, func() error {
				output, err := os.ReadFile(d.Dir + "/out/" + job)
				if steps = testbed.ParseSteps(string(output)); len(steps) < 2*round+2 {
					return errors.Join(fmt.Errorf("job %s has written %q in round %d", job, output, round), err)
				}
				return nil
			})
			steps = steps[2*round:]
			equal(t, "the memory of "+job, steps[0].Number("total"), quarter)
			equal(t, "the weights of "+job, steps[1]["weights"], "42")
			if round == 0 {
				d.restartTask(job) // Nomad now adds the volumes itself too
			}
		}
	}
	equal(t, "what is in the read-only volume", succeed(t, d.m.command("ls", d.Dir+"/models")), "start\nweights\n")

	d.submit(withVolumes(testbed.Job("unknown", "exec", holder, onCard(0, 1)), builtTree(t).Probe(), "/${NOMAD_CPU_LIMIT}"))
	contains(t, testbed.Events(d.awaitStatus("unknown", nomad.AllocClientStatusFailed)), "does not know ${NOMAD_CPU_LIMIT}")
}
