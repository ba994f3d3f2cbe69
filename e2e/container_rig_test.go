package e2e

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	examples = "../examples/containers/"
	// containerUser is in no image's passwd file.
	containerUser = "4321"
	quarter       = 25 * h100Share
)

// machine is a host for container engines. They run in mount, pid and network namespaces of their own,
// where prorata is installed in /usr/local and its socket is the default one, so that the examples work
// as they are. Ending the namespaces ends every process and mount.
type machine struct {
	host
	pid  int    // of the namespaces' first process
	name string // starts its containers' ids, which name control groups of the whole host
}

// The root is shared, as under systemd, so that a mount which leaks from a container shows.
const machineSetup = `set -e
mount -t proc proc /proc
ip link set lo up
for dir in /run /var/lib /opt /etc/docker /etc/cni /etc/cdi /etc/containerd /etc/nvidia-container-runtime; do
	[ ! -d $dir ] || mount -t tmpfs -o mode=755 tmpfs $dir
done
mount --bind "$1/bin" /usr/local/bin
ln -s "$2" /run/prorata
mount --make-rshared /
echo ready
sleep infinity & wait`

func startMachine(t testing.TB, spec string) *machine {
	t.Helper()
	needRoot(t)
	return machineOn(newHost(t, needingNodes(spec)).public().start())
}

// needingNodes makes the simulated GPUs of a spec need their device nodes, as real ones do.
func needingNodes(spec string) string { return "need-nodes," + spec }

// gpuNodes returns the paths of the simulated driver's device nodes.
func (m *machine) gpuNodes() []string {
	nodes, _ := filepath.Glob(string(m.simulator()) + "/dev/nvidia*")
	return nodes
}

func machineOn(h host) *machine {
	h.t.Helper()
	needProgram(h.t, "nsenter")
	needProgram(h.t, "runc")
	cmd := exec.Command("sh", "-c", strings.Replace(machineSetup, "ip link", needProgram(h.t, "busybox")+" ip link", 1),
		"sh", string(h.Tree), filepath.Dir(h.Socket()))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	check(h.t, err)
	check(h.t, cmd.Start())
	m := &machine{h, cmd.Process.Pid, "prorata-" + strings.ToLower(rand.Text()[:6])}
	h.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		for _, pattern := range []string{"*/", "*/*/", ""} {
			groups, _ := filepath.Glob("/sys/fs/cgroup/" + pattern + m.name + "*")
			for _, group := range groups {
				removeGroups(group)
			}
		}
	})
	line, _ := bufio.NewReader(output).ReadString('\n')
	equal(h.t, "the machine", line, "ready\n")
	return m
}

func removeGroups(group string) {
	entries, _ := os.ReadDir(group)
	for _, entry := range entries {
		if entry.IsDir() {
			removeGroups(filepath.Join(group, entry.Name()))
		}
	}
	_ = syscall.Rmdir(group)
}

// in returns the machine for a subtest.
func (m machine) in(t testing.TB) *machine {
	m.t = t
	return &m
}

func (m *machine) command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"-t", fmt.Sprint(m.pid), "-m", "-p", "-n", "--"}, args...)...)
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/run", "CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1"}
	return cmd
}

// path returns where a file of the machine is for us.
func (m *machine) path(name string) string { return fmt.Sprintf("/proc/%d/root%s", m.pid, name) }

func (m *machine) id(name string) string { return m.name + "-" + name }

// background starts a command that ends with the machine at the latest.
func (m *machine) background(cmd *exec.Cmd) *testbed.Daemon {
	m.t.Helper()
	d, err := testbed.StartDaemon(cmd, filepath.Join(m.Dir, rand.Text()+".log"))
	check(m.t, err)
	m.t.Cleanup(func() {
		if log := d.Log(); m.t.Failed() {
			m.t.Logf("the end of the output of %v:\n%s", cmd.Args, log[max(len(log)-3000, 0):])
		}
	})
	return d
}

// await runs a command until it succeeds.
func (m *machine) await(args ...string) {
	m.t.Helper()
	eventually(m.t, func() error {
		if result := run(m.t, m.command(args...)); result.code != 0 {
			return fmt.Errorf("%v: %s", args, result.stderr)
		}
		return nil
	})
}

// processes returns the names of the machine's processes.
func (m *machine) processes() (names []string) {
	files, _ := filepath.Glob(m.path("/proc/[0-9]*/comm"))
	for _, file := range files {
		name, _ := os.ReadFile(file)
		names = append(names, strings.TrimSpace(string(name)))
	}
	slices.Sort(names)
	return names
}

// mounts leaves out those that the machine has copied from other tests, which come and go.
func (m *machine) mounts() (table string) {
	for line := range strings.Lines(readText(m.t, fmt.Sprintf("/proc/%d/mountinfo", m.pid))) {
		if point := strings.Fields(line)[4]; strings.HasPrefix(point, m.Dir) || strings.HasPrefix(point, "/run") || strings.HasPrefix(point, "/var") {
			table += line
		}
	}
	return table
}

func readText(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func writeText(t testing.TB, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o755))
}

// killParent kills the parent of one of the test's processes.
func killParent(t testing.TB, pid int) {
	t.Helper()
	parent, err := strconv.Atoi(regexp.MustCompile(`PPid:\s*(\d+)`).FindStringSubmatch(readText(t, fmt.Sprintf("/proc/%d/status", pid)))[1])
	check(t, err)
	contains(t, readText(t, fmt.Sprintf("/proc/%d/comm", parent)), "containerd-shim")
	check(t, syscall.Kill(parent, syscall.SIGKILL))
}

// container is a running one, under whatever engine.
type container struct {
	// output returns what its command has printed so far.
	output func() string
	// exec runs a shell script in it as its user, and returns all that is printed.
	exec func(script string) string
	kill func()
}

// holder is the command of a container that [machine.checkShare] can check.
var holder = []string{"/bin/cuda-probe", "info", "take=15GiB", "take=5GiB", "wait"}

// attached starts a container whose engine's client stays to print its output.
func (m *machine) attached(start *exec.Cmd, execArgs, killArgs []string) container {
	m.t.Helper()
	return container{
		output: m.background(start).Log,
		exec: func(script string) string {
			result := run(m.t, m.command(slices.Concat(execArgs, []string{"/bin/sh", "-c", script})...))
			return result.stdout + result.stderr
		},
		kill: func() { succeed(m.t, m.command(killArgs...)) },
	}
}

func (m *machine) awaitOutput(c container, text string) (output string) {
	m.t.Helper()
	eventually(m.t, func() error {
		if output = c.output(); !strings.Contains(output, text) {
			return fmt.Errorf("the container has printed %q, want %q", output, text)
		}
		return nil
	})
	return output
}

// awaitHolder waits until a container with a quarter of a card has taken most of it, and been refused more.
func (m *machine) awaitHolder(c container) {
	m.t.Helper()
	steps := testbed.ParseSteps(m.awaitOutput(c, "wait result=0\n"))
	equal(m.t, "the results in "+c.output(), results(steps), "0 0 2 0")
	equal(m.t, "the container's memory", steps[0].Number("total"), quarter)
}

// checkExec shows that a further process, with no variables at all, shares the holder's limit.
func (m *machine) checkExec(c container) {
	m.t.Helper()
	output := c.exec("env -i /bin/cuda-probe devices info take=5GiB take=1GiB")
	steps := testbed.ParseSteps(output)
	equal(m.t, "the results in "+output, results(steps), "0 0 2 0")
	equal(m.t, "the number of devices", steps[0].Number("count"), 1)
	equal(m.t, "a further process's memory", steps[1].Number("total"), quarter)
}

// checkNodes shows that the container can open its card's node, behind which there is no driver, and
// not that of the other card, even though the image has both.
func (m *machine) checkNodes(c container, grant api.Grant) {
	m.t.Helper()
	own := slices.IndexFunc(m.status().Devices, func(d api.Device) bool { return d.UUID == grant.Devices[0].UUID })
	contains(m.t, c.exec(fmt.Sprintf("cat /dev/nvidia%d /dev/nvidiactl /nodes/%[1]d /dev/nvidia%d /nodes/%[2]d", own, 1-own)),
		fmt.Sprintf("'/dev/nvidia%d': No such device or address", own), "'/dev/nvidiactl': No such device or address",
		fmt.Sprintf("'/nodes/%d': No such device or address", own),
		fmt.Sprintf("'/dev/nvidia%d': No such file", 1-own), fmt.Sprintf("'/nodes/%d': Operation not permitted", 1-own))
	contains(m.t, c.exec("env"), "NVIDIA_VISIBLE_DEVICES=void\n", "CUDA_VISIBLE_DEVICES=prorata-stub-not-loaded\n")
}

// checkShare holds a container of [holder], on a host with two cards, to what every entrance promises.
// It returns the grant.
func (m *machine) checkShare(c container, editsSpec bool) api.Grant {
	m.t.Helper()
	m.awaitHolder(c)
	grant := m.awaitGrants(1)[0]
	equal(m.t, "the user", c.exec("id -u"), containerUser+"\n")
	m.checkExec(c)
	if editsSpec {
		m.checkNodes(c, grant)
	}
	m.crash()
	m.checkExec(c)
	m.start()
	equal(m.t, "the grant after a restart", m.awaitGrants(1)[0].ID, grant.ID)
	m.checkExec(c)
	return grant
}
