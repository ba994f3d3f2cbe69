package enginerig

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	// Examples is the directory of the example files for container engines.
	Examples = "../../examples/containers/"
	// containerUser is in no image's passwd file.
	containerUser = "4321"
	// Quarter is the memory of 25 shares of a simulated H100.
	Quarter = 25 * rig.H100Share
)

// Machine is a host for container engines. They run in mount, pid and network namespaces of their own,
// where prorata is installed in /usr/local and its socket is the default one, so that the examples work
// as they are. Ending the namespaces ends every process and mount.
type Machine struct {
	rig.Host
	InitPID int    // of the namespaces' first process
	Name    string // starts its containers' ids, which name control groups of the whole host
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

// StartMachine starts a hypervisor on these simulated devices, and a machine beside it.
func StartMachine(t testing.TB, spec string) *Machine {
	t.Helper()
	need.Root(t)
	return MachineOn(rig.NewHost(t, NeedingNodes(spec)).Public().MustStart())
}

// NeedingNodes makes the simulated GPUs of a spec need their device nodes, as real ones do.
func NeedingNodes(spec string) string { return "need-nodes," + spec }

// GPUNodes returns the paths of the simulated driver's device nodes.
func (m *Machine) GPUNodes() []string {
	nodes, _ := filepath.Glob(string(m.Simulator()) + "/dev/nvidia*")
	return nodes
}

// MachineOn starts a machine beside a running hypervisor.
func MachineOn(h rig.Host) *Machine {
	h.T.Helper()
	need.Program(h.T, "nsenter")
	need.Program(h.T, "runc")
	cmd := exec.Command("sh", "-c",
		strings.Replace(machineSetup, "ip link", need.Program(h.T, "busybox")+" ip link", 1),
		"sh", string(h.Tree), filepath.Dir(h.Socket()))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig: syscall.SIGKILL,
	}
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	must.NoError(h.T, err)
	must.NoError(h.T, cmd.Start())
	m := &Machine{h, cmd.Process.Pid, "prorata-" + strings.ToLower(rand.Text()[:6])}
	h.T.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		for _, pattern := range []string{"*/", "*/*/", ""} {
			groups, _ := filepath.Glob("/sys/fs/cgroup/" + pattern + m.Name + "*")
			for _, group := range groups {
				RemoveCgroups(group)
			}
		}
	})
	line, _ := bufio.NewReader(output).ReadString('\n')
	must.Equal(h.T, "the machine", line, "ready\n")
	return m
}

// RemoveCgroups removes a cgroup and its descendants.
func RemoveCgroups(group string) {
	entries, _ := os.ReadDir(group)
	for _, entry := range entries {
		if entry.IsDir() {
			RemoveCgroups(filepath.Join(group, entry.Name()))
		}
	}
	_ = syscall.Rmdir(group)
}

// In returns the machine for a subtest.
func (m Machine) In(t testing.TB) *Machine {
	m.T = t
	return &m
}

// Command returns a command that runs in the machine's namespaces.
func (m *Machine) Command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"-t", fmt.Sprint(m.InitPID), "-m", "-p", "-n", "--"}, args...)...)
	cmd.Env = []string{
		"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/run", "CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1",
	}
	return cmd
}

// Path returns where a file of the machine is for us.
func (m *Machine) Path(name string) string { return fmt.Sprintf("/proc/%d/root%s", m.InitPID, name) }

// ID returns a container id that no other machine uses.
func (m *Machine) ID(name string) string { return m.Name + "-" + name }

// Background starts a command that ends with the machine at the latest.
func (m *Machine) Background(cmd *exec.Cmd) *testbed.Daemon {
	m.T.Helper()
	d, err := testbed.StartDaemon(cmd, filepath.Join(m.Dir, rand.Text()+".log"))
	must.NoError(m.T, err)
	m.T.Cleanup(func() {
		if log := d.Log(); m.T.Failed() {
			m.T.Logf("the end of the output of %v:\n%s", cmd.Args, log[max(len(log)-3000, 0):])
		}
	})
	return d
}

// Await runs a command until it succeeds.
func (m *Machine) Await(args ...string) {
	m.T.Helper()
	must.Eventually(m.T, func() error {
		if result := must.Run(m.T, m.Command(args...)); result.Code != 0 {
			return fmt.Errorf("%v: %s", args, result.Stderr)
		}
		return nil
	})
}

// Processes returns the names of the machine's processes.
func (m *Machine) Processes() (names []string) {
	files, _ := filepath.Glob(m.Path("/proc/[0-9]*/comm"))
	for _, file := range files {
		name, _ := os.ReadFile(file)
		names = append(names, strings.TrimSpace(string(name)))
	}
	slices.Sort(names)
	return names
}

// Mounts leaves out those that the machine has copied from other tests, which come and go.
func (m *Machine) Mounts() (table string) {
	for line := range strings.Lines(must.ReadFile(m.T, fmt.Sprintf("/proc/%d/mountinfo", m.InitPID))) {
		point := strings.Fields(line)[4]
		if strings.HasPrefix(point, m.Dir) || strings.HasPrefix(point, "/run") || strings.HasPrefix(point, "/var") {
			table += line
		}
	}
	return table
}
