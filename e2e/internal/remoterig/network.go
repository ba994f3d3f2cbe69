package remoterig

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// Network is a namespace of a test's own, with nothing in it but its loopback.
type Network struct{ pid string }

// NetworkOf returns the network namespace of a running process.
func NetworkOf(pid int) Network { return Network{strconv.Itoa(pid)} }

// NewNetwork creates a network namespace that lasts until the test ends.
func NewNetwork(t testing.TB) Network {
	t.Helper()
	need.Root(t)
	holder := exec.Command("cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	n := NetworkOf(rig.StartProbe(t, holder).Cmd.Process.Pid)
	n.IP(t, "link set lo up")
	return n
}

// IP runs an ip command in the namespace.
func (n Network) IP(t testing.TB, command string) {
	t.Helper()
	must.Succeed(t, n.Enter(t, exec.Command(need.Program(t, "ip"), strings.Fields(command)...)))
}

// Enter returns a command that runs cmd in the namespace.
func (n Network) Enter(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	entered := exec.Command(need.Program(t, "nsenter"),
		append([]string{"--net", "--target", n.pid, cmd.Path}, cmd.Args[1:]...)...)
	entered.Env = cmd.Env
	return entered
}
