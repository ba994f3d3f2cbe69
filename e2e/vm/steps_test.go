//go:build vm

package vm

import (
	"flag"
	"fmt"
	"slices"
	"testing"
)

var hold = flag.Bool("vm.hold", false, "keep the machine running after the last step, until it is powered off")

// step is one subtest. What it sets up stays for the steps after it.
type step struct {
	name string
	// needs are the steps that must have passed. They are run first if -run has left them out.
	needs []string
	run   func(*testing.T, *host)
}

// The steps from doctor on check every tenant that an earlier step has started.
var steps = []step{
	{"boot", nil, boot},
	{"install", []string{"boot"}, installPackage},
	{"nomad-agent", []string{"boot"}, startNomad},
	{"main-job", []string{"install", "nomad-agent"}, followInstallPage},
	{"nomad-exec", []string{"main-job"}, runExecTask},
	{"nomad-raw-exec", []string{"main-job"}, runRawExecTask},
	{"docker-setup", []string{"install"}, setUpDocker},
	{"docker-run", []string{"docker-setup"}, runDockerContainer},
	{"nomad-docker", []string{"main-job", "docker-setup"}, runDockerTask},
	{"nvidia-runtime", []string{"main-job", "docker-setup"}, runBesideNvidiaRuntime},
	{"podman-setup", []string{"install"}, setUpPodman},
	{"podman-wrapper", []string{"podman-setup"}, runPodmanWithWrapper},
	{"podman-rm", []string{"podman-setup"}, removePodmanContainer},
	{"podman-without-runc", []string{"podman-setup"}, runPodmanWithoutRunc},
	{"podman-hook", []string{"podman-setup"}, runPodmanWithHook},
	{"kubelet", []string{"install"}, runPod},
	{"doctor", []string{"main-job", "docker-setup"}, askDoctor},
	{"daemon-reload", []string{"docker-run"}, reloadSystemd},
	{"restart", []string{"docker-run"}, restartHypervisor},
	{"upgrade", []string{"docker-run"}, reinstallPackage},
	{"reboot", []string{"docker-run"}, reboot},
}

func TestVM(t *testing.T) {
	r := runner{host: newHost(t), passed: map[string]bool{}}
	for _, s := range steps {
		t.Run(s.name, func(t *testing.T) { r.run(t, s) })
	}
	if len(r.passed) == 0 {
		t.Fatal("no step has that name")
	}
	if *hold && r.passed["boot"] {
		fmt.Printf("For a root shell, run: socat -,rawer unix:%s\n", r.host.shellSocket())
		fmt.Println("To finish, run poweroff there.")
		<-r.host.exited
	}
}

// runner runs each step at most once, after those that it needs.
type runner struct {
	host *host
	// passed has an entry for each step that has been tried.
	passed map[string]bool
}

func (r runner) run(t *testing.T, s step) {
	r.passed[s.name] = false
	for _, name := range s.needs {
		if _, tried := r.passed[name]; !tried {
			r.run(t, steps[slices.IndexFunc(steps, func(s step) bool { return s.name == name })])
		}
		if !r.passed[name] {
			t.Skipf("it needs %s, which has not passed", name)
		}
	}
	r.host.runStep(t, s)
	r.passed[s.name] = !t.Failed()
}
