package containers

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// dockerWithToolkit starts a cluster whose Docker has a daemon.json in which NVIDIA's real runtime has its usual name.
func dockerWithToolkit(t *testing.T, mode enginerig.ToolkitMode, daemonJSON string) docker {
	t.Helper()
	d := newDockerWith(t, "h100:2", func(*enginerig.Machine) string {
		return strings.ReplaceAll(daemonJSON, "nvidia-container-runtime", mode.Runtime())
	})
	d.Following().MustStart()
	d.m.WithToolkit(mode)
	d.StartNomad().AwaitAllShares()
	d.load(d.m.NewImage())
	return d
}

// diagnose runs the doctor on the machine, where its Docker is.
func (d docker) diagnose(wanted ...string) {
	d.T.Helper()
	rig.AwaitDiagnosis(d.T, func() *exec.Cmd {
		return d.m.Command(d.m.Tree.Program("prorata"), "doctor", "--json", "--config", d.Dir+"/config.yaml",
			"--docker-config", "/run/daemon.json",
			"--docker-host", "unix:///run/docker.sock")
	}, wanted...)
}

const nvidiaAsDefault = `{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}`

func TestNomadDockerTasksBesideNvidiasRuntime(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mode                  enginerig.ToolkitMode
		daemonJSON, diagnosis string
	}{
		"as the default": {enginerig.ToolkitDefault, nvidiaAsDefault, "warning docker: daemon-nvidia.json"},
		"beside the wrapper": {
			enginerig.ToolkitCDI,
			strings.Replace(must.ReadFile(t, enginerig.Examples+"daemon.json"), `"prorata": {`,
				`"nvidia": {"path": "nvidia-container-runtime"}, "prorata": {`, 1),
			"warning docker: daemon-nvidia.json",
		},
		"behind the wrapper": {
			enginerig.ToolkitDefault,
			must.ReadFile(t, enginerig.Examples+"daemon-nvidia.json"),
			"ok docker: nvidia is the default runtime in the running Docker",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := dockerWithToolkit(t, c.mode, c.daemonJSON)
			// The toolkit is at work: it gives a container with no share every GPU.
			must.Contain(t, must.Succeed(t, d.m.Command(d.cli("run", "--rm", "--pull=never", "--network=none",
				"--runtime=nvidia", enginerig.ImageName, "ls", "/dev")...)),
				"nvidia0\n", "nvidia1\n")

			plain, named := d.job("plain", nomadrig.OnGPU(0, 25)), d.job("named", nomadrig.OnGPU(1, 25))
			nomadrig.TaskOf(named).SetConfig("runtime", "nvidia")
			nomadrig.TaskOf(named).Env = map[string]string{"NVIDIA_VISIBLE_DEVICES": "all"}
			d.Submit(plain, named)
			for own, job := range []string{"plain", "named"} {
				task := d.task(job)
				d.m.AwaitHolder(task)
				d.m.CheckExec(task)
				must.Contain(t, task.Exec(fmt.Sprintf("cat /dev/nvidia%d /nodes/%[1]d", 1-own)), "No such file",
					"Operation not permitted")
			}
			d.diagnose(c.diagnosis)
		})
	}
}

func TestWholeGPUsAreNamedAsByNvidiasPlugin(t *testing.T) {
	t.Parallel()
	d := newDockerWith(t, "h100:2", func(*enginerig.Machine) string { return "{}" }).keepContainers()
	d.Agent.Config = strings.Replace(d.Agent.Config, `= "docker"`, `= "docker,raw_exec"`, 1)
	d.Config = must.ReadFile(t, "../../examples/config/whole-gpus.yaml")
	d.Following().Up()
	image := d.m.NewImage()
	image.Copy("/usr/bin/printenv", "/usr/bin/printenv") // unlike busybox, it loads the stub
	d.load(image)

	gpu := func() *nomad.RequestedDevice {
		return &nomad.RequestedDevice{Name: "nvidia/gpu", Count: new(uint64(1))}
	}
	// This Docker has no runtime named nvidia, which Nomad would demand if the plugin set the variable as it is.
	contained := d.job("container", gpu())
	nomadrig.TaskOf(contained).SetConfig("command", "/usr/bin/printenv").SetConfig("args",
		[]string{"NVIDIA_VISIBLE_DEVICES"})
	d.Submit(contained, testbed.Job("interpolated", "raw_exec",
		[]string{"/bin/echo", "${NVIDIA_VISIBLE_DEVICES}"}, gpu()))
	uuidOf := func(job string) string {
		return d.AwaitStatus(job,
			nomad.AllocClientStatusComplete).AllocatedResources.Tasks[testbed.TaskName].Devices[0].DeviceIDs[0]
	}
	must.Equal(t, "the container's variable", d.finishedOutput("container"), uuidOf("container")+"\n")
	must.Equal(t, "the argument", d.m.AwaitOutput(enginerig.Container{Output: outputOf(d.Cluster, "interpolated")},
		"\n"), uuidOf("interpolated")+"\n")
}
