package containers

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// podmanCommand returns what makes a command of the machine's podman, once that has the image.
func podmanCommand(m *enginerig.Machine) func(args string, more ...string) []string {
	m.T.Helper()
	need.Program(m.T, "podman")
	// podman keeps its locks there.
	must.Succeed(m.T, m.Command("mount", "-t", "tmpfs", "tmpfs", "/dev/shm"))
	podman := func(args string, more ...string) []string {
		return slices.Concat(strings.Fields("podman --cgroup-manager=cgroupfs --events-backend=none "+args), more)
	}
	must.Succeed(m.T, m.Command(podman("--runtime runc load --input", m.NewImage().Archive())...))
	return podman
}

func podmanRun(m *enginerig.Machine) string {
	return " run --pull=never --network=none --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 --cgroup-parent=/" +
		m.Name
}

func TestPodmanContainerGetsItsShare(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{
		"hooks.d": "--runtime runc --hooks-dir /run/hooks.d",
		"wrapper": "--runtime /usr/local/bin/prorata-runtime",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := enginerig.StartMachine(t, "h100:2")
			must.WriteFile(t, m.Path("/run/hooks.d/prorata.json"), must.ReadFile(t, enginerig.Examples+"hooks.d.json"))
			bare := podmanCommand(m)
			podman := func(args string, more ...string) []string { return bare(flags+" "+args, more...) }
			start := podmanRun(m)
			for _, node := range m.GPUNodes() {
				if name == "hooks.d" {
					start += " --device " + node + ":/dev/" + filepath.Base(node)
				}
			}

			c := m.Attached(m.Command(podman(start+" --name a --annotation prorata/shares=25 "+enginerig.ImageName,
				enginerig.Holder...)...), podman("exec a"), podman("kill a"))
			m.CheckShare(c, name == "wrapper")
			c.Kill()
			m.AwaitGrants(0)

			must.Succeed(t, m.Command(podman("wait a")...))
			m.Await(podman("start a")...)
			m.AwaitGrants(1)
			m.Await(podman("exec a /bin/cuda-probe info")...)
			c.Kill()
			m.AwaitGrants(0)

			must.Fail(t, m.Command(podman(start+" --rm --annotation prorata/shares=101 "+enginerig.ImageName+
				" true")...), "insufficient capacity for 101 share(s)")
			m.Crash()
			must.Succeed(t, m.Command(podman(start+" --rm "+enginerig.ImageName+" true")...))
		})
	}
}

// podman remembers a container's runtime, and not the flags that it was given with.
func TestPlainPodmanManagesAContainerOfAnotherRuntime(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "h100:1")
	podman := podmanCommand(m)
	// crun refuses this host's cgroups. Like crun, this runtime knows containers that runc does not.
	must.WriteFile(t, m.Path("/run/other"), "#!/bin/sh\nexec "+need.Program(t, "runc")+` --root /run/other-state "$@"`)
	must.Succeed(t,
		m.Command(podman("--runtime /usr/local/bin/prorata-runtime --runtime-flag prorata-next=/run/other"+podmanRun(m)+
			" --detach --name a --annotation prorata/shares=25 "+enginerig.ImageName+" sleep 3600")...))
	for _, again := range []bool{false, true} {
		if again {
			must.Succeed(t, m.Command(podman("restart --time 0 a")...))
		}
		must.Contain(t, must.Succeed(t, m.Command(podman("exec a cuda-probe info")...)),
			fmt.Sprintf("total=%d ", enginerig.Quarter))
		must.Equal(t, "the other runtime's containers",
			len(strings.Fields(must.Succeed(t, m.Command("ls", "/run/other-state")))), 1)
	}
	must.Succeed(t, m.Command(podman("rm --force --time 0 a")...))
	m.AwaitGrants(0)
}

func TestPodmanIgnoresAGrantThatWasCommitted(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "h100:1")
	podman := podmanCommand(m)
	owner := m.Background(m.Prorata("run", "--shares", "40",
		"--", "sh", "-c", "env | grep ^PRORATA_GRANT_; exec sleep 3600"))
	defer func() { _ = owner.Stop(syscall.SIGKILL) }()
	variable := strings.TrimSpace(m.AwaitOutput(enginerig.Container{Output: owner.Log}, "\n"))

	must.WriteFile(t, m.Path("/run/containers.conf"), must.ReadFile(t, enginerig.Examples+"containers.conf"))
	wrapped := func(args string) string {
		cmd := m.Command(podman(args)...)
		cmd.Env = append(cmd.Env, "CONTAINERS_CONF=/run/containers.conf")
		return must.Succeed(t, cmd)
	}
	must.Contain(t, wrapped(podmanRun(m)+" --name a --env "+variable+" "+enginerig.ImageName+" cuda-probe info"),
		fmt.Sprintf("total=%d ", 40*rig.H100Share))
	wrapped("commit a " + committedImage)
	must.Contain(t, wrapped(podmanRun(m)+" --rm --annotation prorata/shares=10 "+committedImage+" cuda-probe info"),
		fmt.Sprintf("total=%d ", 10*rig.H100Share))
}

func TestWrapperFallsBackToCrun(t *testing.T) {
	t.Parallel()
	need.Program(t, "crun")
	m := enginerig.StartMachine(t, "t4:1")
	for _, runc := range []string{"/usr/sbin/runc", "/usr/bin/runc"} {
		must.Run(t, m.Command("mount", "--bind", os.DevNull, runc)) // a host has one of them
	}
	must.Contain(t, must.Succeed(t, m.Command("prorata-runtime", "--version")), "\ncrun version")
}
