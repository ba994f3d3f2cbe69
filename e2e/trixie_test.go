package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// trixieSetup makes a copy-on-write view of a Debian root the root of a machine. The machine keeps its /run and
// /usr/local/bin, and the test's directory, which has the hypervisor's files.
const trixieSetup = `set -e
debian=$1 dir=$2 root=$2/trixie/root
mount --make-rprivate /
mkdir "$dir/trixie"
mount -t tmpfs tmpfs "$dir/trixie"
mkdir "$root" "$dir/trixie/upper" "$dir/trixie/work"
mount -t overlay -o "lowerdir=$debian,upperdir=$dir/trixie/upper,workdir=$dir/trixie/work" overlay "$root"
for path in /proc /sys /dev /run /usr/local/bin; do mount --rbind $path "$root$path"; done
# The engines' storage cannot be on an overlay, and podman keeps its locks in /dev/shm.
for path in /var/lib /dev/shm; do mount -t tmpfs -o mode=755 tmpfs "$root$path"; done
mkdir -p "$root$dir" "$root/old"
mount --bind "$dir" "$root$dir"
cd "$root"
pivot_root . old
umount --lazy /old
mount --make-rshared /`

// toTrixie gives a machine Debian 13's engines in place of the host's. None may have been started yet.
func (m *machine) toTrixie() *machine {
	m.t.Helper()
	packages := []string{"docker.io", "docker-cli", "containerd", "runc", "podman", "mount"}
	result := run(m.t, exec.Command("../scripts/debian-root", append([]string{"trixie-engines"}, packages...)...))
	if result.stdout == "" {
		lacking(m.t, "a Debian root\n"+result.stderr)
	}
	succeed(m.t, m.command("sh", "-c", trixieSetup, "sh", strings.TrimSpace(result.stdout), m.Dir))
	contains(m.t, readText(m.t, m.path("/usr/lib/os-release")), "VERSION_CODENAME=trixie")
	return m
}

func newTrixieDocker(t *testing.T, daemonJSON string) docker {
	t.Helper()
	c := newCluster(t, needingNodes("h100:2"))
	c.host = c.public()
	d := docker{c, machineOn(c.host).toTrixie()}.launch(func(*machine) string { return daemonJSON })
	contains(t, succeed(t, d.m.command(d.cli("version", "--format", "server {{.Server.Version}}")...)), "server 26.")
	return d
}

// That store is the default of new installations from Docker 29.
func TestTrixieDockerWithContainerdsImageStore(t *testing.T) {
	t.Parallel()
	const imageStore = `{"features": {"containerd-snapshotter": true},`
	d := newTrixieDocker(t, strings.Replace(readText(t, examples+"daemon.json"), "{", imageStore, 1))
	contains(t, succeed(t, d.m.command(d.cli("info")...)), "io.containerd.snapshotter.v1")
	d.keepContainers().following().up()
	i := d.m.newImage()
	i.compile("gcc", "greet.c", "/opt/libgreet.so", "-shared", "-fPIC")
	d.load(i, "LD_PRELOAD=/opt/libgreet.so")
	d.checkCommittedImage()
	contains(t, d.outputOf("first")(), "the image's library is loaded")
}

func TestTrixieDocker(t *testing.T) {
	t.Parallel()
	d := newTrixieDocker(t, readText(t, examples+"daemon.json"))
	d.following().up()
	d.load(d.m.newImage())

	d.submit(d.job("a", testbed.Shares(25)))
	d.m.checkShare(d.task("a"), true)
	d.stopJob("a")
	d.awaitGrants(0)

	// From version 24, Docker passes annotations on.
	start := func(shares string, command ...string) *exec.Cmd {
		flags := "run --rm --name plain --pull=never --network=none --annotation prorata/shares=" + shares
		return d.m.command(d.cli(slices.Concat(strings.Fields(flags), []string{imageName}, command)...)...)
	}
	fail(t, start("101", "true"), "no room for 101 share(s)")
	d.m.await("sh", "-c", "! docker container inspect plain")
	running := d.m.attached(start("25", holder...), d.cli("exec", "plain"), d.cli("kill", "plain"))
	grant := d.m.checkShare(running, true)
	succeed(t, d.m.command(d.cli("update", "--pids-limit", "100", "plain")...))
	d.m.checkNodes(running, grant)
	running.kill()
	d.awaitGrants(0)
}

func TestTrixieContainerd(t *testing.T) {
	t.Parallel()
	// containerd 1.7 takes the config of 1.6.
	c := &containerd{machine: startMachine(t, "h100:2").toTrixie(), version: "1.6", bin: "/usr/bin"}
	contains(t, succeed(t, c.command("containerd", "--version")), " 1.7.")
	c.configure("")
	running := c.up().runHolder(c.id("a"))
	grant := c.checkShare(running, true)
	c.restart()
	c.checkExec(running)
	c.checkNodes(running, grant)
	running.kill()
	c.awaitGrants(0)

	running, err := c.runPod("/"+c.name).add("cuda", nil, holder...)
	check(t, err)
	equal(t, "the grant's pod", c.checkShare(running, true).Container.Pod, "quarter")
	running.kill()
	c.awaitGrants(0)
}

// crun refuses a host with both versions of cgroups, so it is tested in the virtual machine.
func TestTrixiePodman(t *testing.T) {
	t.Parallel()
	for _, integration := range []string{"wrapper", "hook"} {
		t.Run(integration, func(t *testing.T) {
			t.Parallel()
			m := startMachine(t, "h100:2").toTrixie()
			podman := func(args string, more ...string) []string {
				return append(strings.Fields("env PODMAN_IGNORE_CGROUPSV1_WARNING=1 podman "+args), more...)
			}
			contains(t, succeed(t, m.command(podman("--version")...)), "version 5.")
			writeText(t, m.path("/etc/containers/containers.conf"),
				"[engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\n")
			succeed(t, m.command(podman("load --input", m.newImage().archive())...))

			globalFlags, runFlags := "--runtime /usr/local/bin/prorata-runtime", ""
			if integration == "hook" {
				writeText(t, m.path("/etc/containers/oci/hooks.d/prorata.json"), readText(t, examples+"hooks.d.json"))
				globalFlags = "--hooks-dir /etc/containers/oci/hooks.d"
				for _, node := range m.gpuNodes() {
					runFlags += " --device " + node + ":/dev/" + filepath.Base(node)
				}
			}
			start := podman(fmt.Sprintf("%s run %s --name a --pull=never --network=none --cgroup-parent=/%s "+
				"--ulimit nofile=1024:1024 --ulimit nproc=1024:1024 --annotation prorata/shares=25 %s",
				globalFlags, runFlags, m.name, imageName), holder...)

			// Only the first command has the flags.
			running := m.attached(m.command(start...), podman("exec a"), podman("rm --force --time 0 a"))
			m.checkShare(running, integration == "wrapper")
			running.kill()
			m.awaitGrants(0)
			equal(t, "the memory still held", m.held(), 0)
		})
	}
}
