package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	shimName         = "io.containerd.prorata.v1"
	containerdSocket = "/run/containerd/containerd.sock"
	// CRI finds images only in this namespace.
	containerdNamespace = "k8s.io"
)

// needGoTool returns the folder under .tools that holds some Go programs, which are built on first use.
func needGoTool(t testing.TB, name, cgo string, args ...string) string {
	t.Helper()
	cmd := exec.Command("../scripts/go-tool", append([]string{name}, args...)...)
	cmd.Env = testbed.Environ("CGO_ENABLED=" + cgo)
	result := run(t, cmd)
	if result.stdout == "" {
		lacking(t, fmt.Sprint("to build ", args, "\n", result.stderr))
	}
	return strings.TrimSpace(result.stdout)
}

// containerd is a daemon on a machine.
type containerd struct {
	*machine
	version, bin string
	daemon       *testbed.Daemon
}

// With no network, CRI needs a sandbox image that is here, and without CAP_SYS_RESOURCE a mild OOM score.
var criSettings = map[string]string{
	"1.6": `[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "` + imageName + `"
		restrict_oom_score_adj = true`,
	"2": `[plugins."io.containerd.cri.v1.images".pinned_images]
		sandbox = "` + imageName + `"
		[plugins."io.containerd.cri.v1.runtime"]
		restrict_oom_score_adj = true`,
}

func eachContainerd(t *testing.T, test func(*testing.T, *containerd)) {
	t.Parallel()
	for version := range criSettings {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			needRoot(t)
			test(t, machineOn(newHost(t, needingNodes("h100:2")).public().monitored().start()).newContainerd(version))
		})
	}
}

// newContainerd writes the example's config, and does not start the daemon.
func (m *machine) newContainerd(version string) *containerd {
	m.t.Helper()
	c := &containerd{machine: m, version: version}
	if version == "2" {
		const programs = "github.com/containerd/containerd/v2/cmd/"
		c.bin = needGoTool(m.t, "containerd", "0", "-tags=no_btrfs,no_devmapper,no_zfs",
			programs+"containerd@v2.4.2", programs+"ctr@v2.4.2", programs+"containerd-shim-runc-v2@v2.4.2") + "/bin"
	} else {
		c.bin = strings.TrimSuffix(needProgram(m.t, "containerd"), "/containerd")
	}
	c.configure("")
	return c
}

func (c *containerd) configure(more string) {
	writeText(c.t, c.Dir+"/containerd.toml", readText(c.t, examples+"containerd-"+c.version+".toml")+criSettings[c.version]+"\n"+more)
}

func (c *containerd) launch() {
	c.t.Helper()
	cmd := c.command(c.bin+"/containerd", "--config", c.Dir+"/containerd.toml")
	cmd.Env[0] = "PATH=" + c.bin + ":" + strings.TrimPrefix(cmd.Env[0], "PATH=")
	c.daemon = c.background(cmd)
	c.await("test", "-S", containerdSocket)
	c.await(c.ctr("version")...)
}

// up starts the daemon, with the image.
func (c *containerd) up() *containerd {
	c.t.Helper()
	c.launch()
	succeed(c.t, c.command(c.ctr("images", "import", c.newImage().archive())...))
	return c
}

// restart kills the daemon under its containers.
func (c *containerd) restart() {
	c.t.Helper()
	child := readText(c.t, fmt.Sprintf("/proc/%d/task/%[1]d/children", c.daemon.PID()))
	pid, err := strconv.Atoi(strings.TrimSpace(child))
	check(c.t, err)
	check(c.t, syscall.Kill(pid, syscall.SIGKILL))
	_ = c.daemon.Stop(0)
	succeed(c.t, c.command("rm", containerdSocket))
	c.launch()
}

func (c *containerd) ctr(args ...string) []string {
	return append([]string{c.bin + "/ctr", "--address", containerdSocket, "--namespace", containerdNamespace}, args...)
}

// runArgs is `ctr run`, with flags.
func (c *containerd) runArgs(id, flags string, command ...string) []string {
	return c.ctr(slices.Concat([]string{"run", "--cgroup", "/" + id}, strings.Fields(flags), []string{imageName, id}, command)...)
}

func (c *containerd) runHolder(id string) container {
	c.t.Helper()
	return c.task(id, c.command(c.runArgs(id, "--rm --runtime "+shimName+" --annotation prorata/shares=25", holder...)...))
}

func (c *containerd) task(id string, start *exec.Cmd) container {
	c.t.Helper()
	return c.attached(start, c.ctr("tasks", "exec", "--exec-id", "further", id), c.ctr("tasks", "kill", "--signal", "KILL", id))
}

func TestShimGivesAContainerItsShare(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *containerd) {
		id := c.up().id("a")
		running := c.runHolder(id)
		grant := c.checkShare(running, true)
		c.awaitMetric("prorata_grant_memory_used_bytes", fmt.Sprintf(`workload=%q,container=%[1]q}`, id), 15*GiB+contextBytes)
		for _, verb := range []string{"pause", "resume", "ps", "metrics"} {
			succeed(t, c.command(c.ctr("tasks", verb, id)...))
		}
		equal(t, "a further process's status", run(t, c.command(c.ctr("tasks", "exec", "--exec-id", "b", id, "sh", "-c", "exit 7")...)).code, 7)

		c.restart()
		c.checkExec(running)
		c.checkNodes(running, grant)
		running.kill()
		c.awaitGrants(0)
	})
}

func TestKilledShimLeavesNoGrant(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *containerd) {
		c.awaitHolder(c.up().runHolder(c.id("a")))
		killParent(t, c.awaitGrants(1)[0].Process.PID)
		c.awaitGrants(0)
		equal(t, "the memory still held", c.held(), 0)
	})
}

func TestShimRefusesAndSaysWhy(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *containerd) {
		c.up()
		try := func(name, flags string, command ...string) *exec.Cmd {
			return c.command(c.runArgs(c.id(name), "--rm --runtime "+shimName+" "+flags, command...)...)
		}
		fail(t, try("a", "--annotation prorata/shares=101", "true"), "prorata: no room for 101 share(s)")
		fail(t, try("b", "--annotation prorata/memory=4GB", "true"), `annotation "prorata/memory": "4GB" is ambiguous`)
		fail(t, try("c", "--annotation prorata/shares=1", "missing"), `"missing"`)
		c.awaitGrants(0)

		// A container that asks for nothing needs no hypervisor, and cannot tell the shim from runc's.
		c.crash()
		look := []string{"sh", "-c", `env; ls -A /dev /etc; while read -r _ at _; do echo $at; done </proc/mounts`}
		plain := succeed(t, c.command(c.runArgs(c.id("d"), "--rm", look...)...))
		contains(t, plain, "NVIDIA_VISIBLE_DEVICES=all")
		equal(t, "a plain container", succeed(t, try("e", "", look...)), plain)
		fail(t, try("f", "--annotation prorata/shares=1", "true"), "no hypervisor answers")
	})
}
