package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// podman returns what makes a command of the machine's podman, once that has the image.
func (m *machine) podman() func(args string, more ...string) []string {
	m.t.Helper()
	needProgram(m.t, "podman")
	// podman keeps its locks there.
	succeed(m.t, m.command("mount", "-t", "tmpfs", "tmpfs", "/dev/shm"))
	podman := func(args string, more ...string) []string {
		return slices.Concat(strings.Fields("podman --cgroup-manager=cgroupfs --events-backend=none "+args), more)
	}
	succeed(m.t, m.command(podman("--runtime runc load --input", m.newImage().archive())...))
	return podman
}

func (m *machine) podmanRun() string {
	return " run --pull=never --network=none --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 --cgroup-parent=/" + m.name
}

func TestPodmanContainerGetsItsShare(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{
		"hooks.d": "--runtime runc --hooks-dir /run/hooks.d",
		"wrapper": "--runtime /usr/local/bin/prorata-runtime",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := startMachine(t, "h100:2")
			writeText(t, m.path("/run/hooks.d/prorata.json"), readText(t, examples+"hooks.d.json"))
			bare := m.podman()
			podman := func(args string, more ...string) []string { return bare(flags+" "+args, more...) }
			start := m.podmanRun()
			for _, node := range m.gpuNodes() {
				if name == "hooks.d" {
					start += " --device " + node + ":/dev/" + filepath.Base(node)
				}
			}

			c := m.attached(m.command(podman(start+" --name a --annotation prorata/shares=25 "+imageName, holder...)...), podman("exec a"), podman("kill a"))
			m.checkShare(c, name == "wrapper")
			c.kill()
			m.awaitGrants(0)

			succeed(t, m.command(podman("wait a")...))
			m.await(podman("start a")...)
			m.awaitGrants(1)
			m.await(podman("exec a /bin/cuda-probe info")...)
			c.kill()
			m.awaitGrants(0)

			fail(t, m.command(podman(start+" --rm --annotation prorata/shares=101 "+imageName+" true")...), "no room for 101 share(s)")
			m.crash()
			succeed(t, m.command(podman(start+" --rm "+imageName+" true")...))
		})
	}
}

// podman remembers a container's runtime, and not the flags that it was given with.
func TestPlainPodmanManagesAContainerOfAnotherRuntime(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "h100:1")
	podman := m.podman()
	// crun refuses this host's cgroups. Like crun, this runtime knows containers that runc does not.
	writeText(t, m.path("/run/other"), "#!/bin/sh\nexec "+needProgram(t, "runc")+` --root /run/other-state "$@"`)
	succeed(t, m.command(podman("--runtime /usr/local/bin/prorata-runtime --runtime-flag prorata-next=/run/other"+m.podmanRun()+
		" --detach --name a --annotation prorata/shares=25 "+imageName+" sleep 3600")...))
	for _, again := range []bool{false, true} {
		if again {
			succeed(t, m.command(podman("restart --time 0 a")...))
		}
		contains(t, succeed(t, m.command(podman("exec a cuda-probe info")...)), fmt.Sprintf("total=%d ", quarter))
		equal(t, "the other runtime's containers", len(strings.Fields(succeed(t, m.command("ls", "/run/other-state")))), 1)
	}
	succeed(t, m.command(podman("rm --force --time 0 a")...))
	m.awaitGrants(0)
}

func TestPodmanIgnoresAGrantThatWasCommitted(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "h100:1")
	podman := m.podman()
	owner := m.background(m.Prorata("run", "--shares", "40", "--", "sh", "-c", "env | grep ^PRORATA_GRANT_; exec sleep 3600"))
	defer func() { _ = owner.Stop(syscall.SIGKILL) }()
	variable := strings.TrimSpace(m.awaitOutput(container{output: owner.Log}, "\n"))

	writeText(t, m.path("/run/containers.conf"), readText(t, examples+"containers.conf"))
	wrapped := func(args string) string {
		cmd := m.command(podman(args)...)
		cmd.Env = append(cmd.Env, "CONTAINERS_CONF=/run/containers.conf")
		return succeed(t, cmd)
	}
	contains(t, wrapped(m.podmanRun()+" --name a --env "+variable+" "+imageName+" cuda-probe info"), fmt.Sprintf("total=%d ", 40*h100Share))
	wrapped("commit a " + committedImage)
	contains(t, wrapped(m.podmanRun()+" --rm --annotation prorata/shares=10 "+committedImage+" cuda-probe info"),
		fmt.Sprintf("total=%d ", 10*h100Share))
}

func TestWrapperFallsBackToCrun(t *testing.T) {
	t.Parallel()
	needProgram(t, "crun")
	m := startMachine(t, "t4:1")
	for _, runc := range []string{"/usr/sbin/runc", "/usr/bin/runc"} {
		run(t, m.command("mount", "--bind", os.DevNull, runc)) // a host has one of them
	}
	contains(t, succeed(t, m.command("prorata-runtime", "--version")), "\ncrun version")
}
