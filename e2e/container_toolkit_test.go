package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	cdispecs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// toolkitMode is how NVIDIA's runtime finds what to put in a container.
type toolkitMode string

const (
	// toolkitCDI reads a CDI spec that was written beforehand.
	toolkitCDI toolkitMode = "cdi"
	// toolkitDefault asks the driver at each start. It is the default from toolkit 1.18.
	toolkitDefault toolkitMode = "jit-cdi"
)

// runtime returns the path, on a machine, of NVIDIA's runtime in this mode.
func (mode toolkitMode) runtime() string { return "/run/nvidia-" + string(mode) }

// withToolkit gives a machine NVIDIA's runtime, which serves the simulator's devices, and returns its path.
func (m *machine) withToolkit(mode toolkitMode) string {
	m.t.Helper()
	const programs = "github.com/NVIDIA/nvidia-container-toolkit/cmd/"
	bin := needGoTool(m.t, "nvidia-toolkit", "1",
		programs+"nvidia-container-runtime@v1.20.2", programs+"nvidia-cdi-hook@v1.20.2") + "/bin"
	if mode == toolkitCDI {
		writeText(m.t, m.path("/run/cdi/nvidia.json"), m.toolkitSpec(bin+"/nvidia-cdi-hook"))
	}
	configDir := mode.runtime() + ".d"
	writeText(m.t, m.path(configDir+"/nvidia-container-runtime/config.toml"), fmt.Sprintf(`
		[nvidia-container-cli]
		root = %q
		[nvidia-ctk]
		path = %q
		[nvidia-container-runtime]
		mode = %q
		runtimes = ["runc"]`, m.simulator(), bin+"/nvidia-cdi-hook", mode))
	writeText(m.t, m.path(mode.runtime()),
		fmt.Sprintf("#!/bin/sh\nXDG_CONFIG_HOME=%s exec %s/nvidia-container-runtime \"$@\"", configDir, bin))
	return mode.runtime()
}

// toolkitSpec returns the simulator's CDI spec with what `nvidia-ctk cdi generate` adds: the device "all", and
// the hook for the linker cache.
func (m *machine) toolkitSpec(hook string) string {
	var spec cdispecs.Spec
	check(m.t, json.Unmarshal([]byte(readText(m.t, string(m.simulator())+"/etc/cdi/nvidia.json")), &spec))
	spec.ContainerEdits.Hooks = slices.Insert(spec.ContainerEdits.Hooks, 0,
		&cdispecs.Hook{HookName: "createContainer", Args: []string{"nvidia-cdi-hook", "update-ldcache"}})
	for _, h := range spec.ContainerEdits.Hooks {
		h.Path = hook
	}
	all := cdispecs.Device{Name: "all"}
	for _, d := range spec.Devices {
		all.ContainerEdits.DeviceNodes = append(all.ContainerEdits.DeviceNodes, d.ContainerEdits.DeviceNodes...)
	}
	spec.Devices = append(spec.Devices, all)
	data, err := json.Marshal(spec)
	check(m.t, err)
	return strings.ReplaceAll(string(data), "/usr/bin/nvidia-cdi-hook", hook)
}

// dockerWithToolkit starts a cluster whose Docker has a daemon.json in which NVIDIA's real runtime has its usual name.
func dockerWithToolkit(t *testing.T, mode toolkitMode, daemonJSON string) docker {
	t.Helper()
	d := newDockerWith(t, "h100:2", func(*machine) string {
		return strings.ReplaceAll(daemonJSON, "nvidia-container-runtime", mode.runtime())
	})
	d.following().start()
	d.m.withToolkit(mode)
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
	for name, c := range map[string]struct {
		mode                  toolkitMode
		daemonJSON, diagnosis string
	}{
		"as the default": {toolkitDefault, nvidiaAsDefault, "warning docker: daemon-nvidia.json"},
		"beside the wrapper": {
			toolkitCDI,
			strings.Replace(readText(t, examples+"daemon.json"), `"prorata": {`, `"nvidia": {"path": "nvidia-container-runtime"}, "prorata": {`, 1),
			"warning docker: daemon-nvidia.json",
		},
		"behind the wrapper": {
			toolkitDefault,
			readText(t, examples+"daemon-nvidia.json"),
			"ok docker: nvidia is the default runtime in the running Docker",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := dockerWithToolkit(t, c.mode, c.daemonJSON)
			// The toolkit is at work: it gives a container with no share every GPU.
			contains(t, succeed(t, d.m.command(d.cli("run", "--rm", "--pull=never", "--network=none", "--runtime=nvidia", imageName, "ls", "/dev")...)),
				"nvidia0\n", "nvidia1\n")

			plain, named := d.job("plain", onCard(0, 25)), d.job("named", onCard(1, 25))
			taskOf(named).SetConfig("runtime", "nvidia")
			taskOf(named).Env = map[string]string{"NVIDIA_VISIBLE_DEVICES": "all"}
			d.submit(plain, named)
			for own, job := range []string{"plain", "named"} {
				task := d.task(job)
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
	equal(t, "the argument", d.m.awaitOutput(container{output: d.outputOf("interpolated")}, "\n"), uuidOf("interpolated")+"\n")
}
