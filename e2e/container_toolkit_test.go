package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// dockerWithToolkit starts a cluster whose Docker has a daemon.json in which NVIDIA's real runtime has its usual name.
func dockerWithToolkit(t *testing.T, daemonJSON string) docker {
	t.Helper()
	d := newDockerWith(t, "h100:2", func(*machine) string {
		return strings.ReplaceAll(daemonJSON, "nvidia-container-runtime", "/run/nvidia")
	})
	d.following().start()
	d.m.withToolkit()
	d.startNomad().awaitAllShares()
	d.load(d.m.newImage())
	return d
}

// diagnose runs the doctor on the machine, where its Docker is.
func (d docker) diagnose(wanted ...string) {
	d.t.Helper()
	awaitDiagnosis(d.t, func() *exec.Cmd {
		return d.m.command(d.m.Tree.Program("prorata"), "doctor", "--json", "--config", d.Dir+"/config.yaml", "--docker-config", "/run/daemon.json",
			"--docker-host", "unix:///run/docker.sock")
	}, wanted...)
}

const nvidiaAsDefault = `{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}`

func TestNomadDockerTasksBesideNvidiasRuntime(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ daemonJSON, diagnosis string }{
		"as the default": {nvidiaAsDefault, "warning docker: daemon-nvidia.json"},
		"beside the wrapper": {
			strings.Replace(readText(t, examples+"daemon.json"), `"prorata": {`, `"nvidia": {"path": "nvidia-container-runtime"}, "prorata": {`, 1),
			"warning docker: daemon-nvidia.json",
		},
		"behind the wrapper": {readText(t, examples+"daemon-nvidia.json"), "ok docker: nvidia is the default runtime in the running Docker"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := dockerWithToolkit(t, c.daemonJSON)
			// The toolkit is at work: it gives a container with no share every GPU.
			contains(t, succeed(t, d.m.command(d.cli("run", "--rm", "--pull=never", "--network=none", "--runtime=nvidia", imageName, "ls", "/dev")...)),
				"nvidia0\n", "nvidia1\n")

			plain, named := d.job("plain", onCard(0, 25)), d.job("named", onCard(1, 25))
			taskOf(named).SetConfig("runtime", "nvidia")
			taskOf(named).Env = map[string]string{"NVIDIA_VISIBLE_DEVICES": "all"}
			d.submit(plain, named)
			for own, job := range []string{"plain", "named"} {
				task := d.task(job, 0)
				d.m.awaitHolder(task)
				d.m.checkExec(task)
				contains(t, task.exec(fmt.Sprintf("cat /dev/nvidia%d /nodes/%[1]d", 1-own)), "No such file", "Operation not permitted")
			}
			d.diagnose(c.diagnosis)
		})
	}
}

func TestWholeGPUsAreNamedAsByNvidiasPlugin(t *testing.T) {
	t.Parallel()
	d := newDockerWith(t, "h100:2", func(*machine) string { return "{}" }).keepContainers()
	d.agent.Config = strings.Replace(d.agent.Config, `= "docker"`, `= "docker,raw_exec"`, 1)
	d.Config = readText(t, "../examples/config/whole-cards.yaml")
	d.following().up()
	image := d.m.newImage()
	image.copy("/usr/bin/printenv", "/usr/bin/printenv") // unlike busybox, it loads the stub
	d.load(image)

	gpu := func() *nomad.RequestedDevice {
		return &nomad.RequestedDevice{Name: "nvidia/gpu", Count: new(uint64(1))}
	}
	// This Docker has no runtime named nvidia, which Nomad would demand if the plugin set the variable as it is.
	contained := d.job("container", gpu())
	taskOf(contained).SetConfig("command", "/usr/bin/printenv").SetConfig("args", []string{"NVIDIA_VISIBLE_DEVICES"})
	d.submit(contained, testbed.Job("interpolated", "raw_exec", []string{"/bin/echo", "${NVIDIA_VISIBLE_DEVICES}"}, gpu()))
	uuidOf := func(job string) string {
		return d.awaitStatus(job, nomad.AllocClientStatusComplete).AllocatedResources.Tasks[testbed.TaskName].Devices[0].DeviceIDs[0]
	}
	equal(t, "the container's variable", d.finishedOutput("container"), uuidOf("container")+"\n")
	equal(t, "the argument", d.m.awaitOutput(container{output: d.outputOf("interpolated", 0)}, "\n"), uuidOf("interpolated")+"\n")
}
