package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPodmanContainerGetsItsShare(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{
		"hooks.d": "--runtime runc --hooks-dir /run/hooks.d",
		"wrapper": "--runtime /usr/local/bin/prorata-runtime --runtime-flag prorata-next=runc",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needProgram(t, "podman")
			m := startMachine(t, "h100:2")
			writeText(t, m.path("/run/hooks.d/prorata.json"), readText(t, examples+"hooks.d.json"))
			// podman keeps its locks there.
			succeed(t, m.command("mount", "-t", "tmpfs", "tmpfs", "/dev/shm"))
			podman := func(args string, more ...string) []string {
				return slices.Concat(strings.Fields("podman --cgroup-manager=cgroupfs --events-backend=none "+flags+" "+args), more)
			}
			succeed(t, m.command(podman("load --input", m.newImage().archive(imageName))...))
			start := "run --pull=never --network=none --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 --cgroup-parent=/" + m.name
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
