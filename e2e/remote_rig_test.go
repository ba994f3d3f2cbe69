package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/internal/testbed"
	"github.com/prorata-gpu/prorata/worker"
)

const (
	workerToken = "a secret of the tests"

	deviceUnavailable = 46
	notPermitted      = 800
	driverMismatch    = 803
)

// remote is a worker inside a grant of clientShare.
type remote struct {
	*testbed.Worker
	host    host
	control worker.Control
}

// startWorker takes flags of `prorata worker`.
func (h host) startWorker(flags ...string) remote {
	h.t.Helper()
	return h.startWorkerIn(h.client, flags...)
}

func (h host) startWorkerIn(tenant func(command ...string) *exec.Cmd, flags ...string) remote {
	h.t.Helper()
	// The folder is deeper than a socket's path may be.
	control := filepath.Join(h.t.TempDir(), strings.Repeat("deep", 30))
	cmd := tenant(append([]string{h.Tree.Program("prorata"), "worker", "-n", "native", "-p", "0", "-s", control}, flags...)...)
	cmd.Env = append(cmd.Env, "TF_ENABLE_LOG=1")
	w, err := testbed.StartWorker(h.t.Context(), cmd, h.Dir, workerToken)
	check(h.t, err)
	h.t.Cleanup(func() {
		_ = w.Stop(syscall.SIGTERM)
		if h.t.Failed() {
			h.t.Logf("the worker's log:\n%s", w.Log())
		}
	})
	return remote{w, h, worker.Control(control)}
}

func (r remote) client(command ...string) *exec.Cmd {
	return r.Client(r.host.Tree.Program("prorata"), command...)
}

// at is the same worker, or what stands in for it, as a client reaches it with other settings.
func (r remote) at(address, token string) remote {
	r.Worker = &testbed.Worker{Daemon: r.Daemon, Address: address, Token: token}
	return r
}

func (r remote) probe() *probe {
	r.host.t.Helper()
	return startProbe(r.host.t, r.client(r.host.Tree.Probe(), "-"))
}

// refuses shows that a client's first call fails with that error, and that it says why in one line.
func (r remote) refuses(code int, why string) {
	t := r.host.t
	t.Helper()
	result := run(t, r.client(r.host.Tree.Probe(), "devices", "devices"))
	equal(t, "the probe's output", result.stdout, strings.Repeat(fmt.Sprintf("devices result=%d\n", code), 2))
	contains(t, result.stderr, why)
	equal(t, "the number of lines in "+result.stderr, strings.Count(result.stderr, "\n"), 1)
}

func (r remote) awaitClients(count int) (clients []worker.Client) {
	t := r.host.t
	t.Helper()
	eventually(t, func() error {
		status, err := r.control.Status(t.Context())
		if clients = status.Clients; err == nil && len(clients) != count {
			err = fmt.Errorf("the worker has %d clients, want %d: %+v", len(clients), count, clients)
		}
		return err
	})
	return clients
}

func (r remote) awaitLog(texts ...string) {
	r.host.t.Helper()
	awaitLog(r.host.t, r.Daemon, texts...)
}

func awaitLog(t testing.TB, daemon *testbed.Daemon, texts ...string) {
	t.Helper()
	eventually(t, func() error {
		for _, text := range texts {
			if !strings.Contains(daemon.Log(), text) {
				return fmt.Errorf("nothing has been logged of %q", text)
			}
		}
		return nil
	})
}

// awaitFreed waits until the simulator counts no memory.
func (r remote) awaitFreed() {
	r.host.t.Helper()
	eventually(r.host.t, func() error {
		if held := r.host.held(); held != 0 {
			return fmt.Errorf("the card still holds %d bytes", held)
		}
		return nil
	})
}

func (h host) library(name string) string { return filepath.Join(filepath.Dir(h.Tree.Probe()), name) }

// remoteCases builds testdata/remote/cases.c.
func (h host) remoteCases() string {
	h.t.Helper()
	program := filepath.Join(h.Dir, "cases")
	args := []string{"-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-I../include", "-pthread", "-o", program, "testdata/remote/cases.c"}
	if filepath.Base(string(h.Tree)) == "sanitized" {
		args = append(args, "-fsanitize=address,undefined")
	}
	succeed(h.t, exec.Command(needProgram(h.t, "cc"), append(args, filesMatching(h.t, h.Tree.Remote(), "*.so.1")...)...))
	return program
}

func (p *probe) awaitLine(want string) {
	p.t.Helper()
	if line, err := p.output.ReadString('\n'); line != want+"\n" {
		p.t.Fatalf("the program said %q (%v), want %q:\n%s", line, err, want, p.complaints())
	}
}

// network is a namespace of a test's own, with nothing in it but its loopback.
type network struct{ pid string }

func newNetwork(t testing.TB) network {
	t.Helper()
	needRoot(t)
	holder := exec.Command("cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	n := network{strconv.Itoa(startProbe(t, holder).cmd.Process.Pid)}
	n.ip(t, "link set lo up")
	return n
}

func (n network) ip(t testing.TB, command string) {
	t.Helper()
	succeed(t, n.enter(t, exec.Command(needProgram(t, "ip"), strings.Fields(command)...)))
}

func (n network) enter(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	entered := exec.Command(needProgram(t, "nsenter"), append([]string{"--net", "--target", n.pid, cmd.Path}, cmd.Args[1:]...)...)
	entered.Env = cmd.Env
	return entered
}

// startDistantWorker returns a worker, and the network of its clients. One cable, eth0, joins the two.
func (h host) startDistantWorker(flags ...string) (remote, network) {
	h.t.Helper()
	near, far := newNetwork(h.t), newNetwork(h.t)
	near.ip(h.t, "link add eth0 type veth peer name eth0 netns "+far.pid)
	for n, address := range map[network]string{near: "192.0.2.1/30", far: "192.0.2.2/30"} {
		n.ip(h.t, "address add "+address+" dev eth0")
		n.ip(h.t, "link set eth0 up")
	}
	return h.startWorkerIn(func(command ...string) *exec.Cmd { return far.enter(h.t, h.client(command...)) },
		append(flags, "--bind", "192.0.2.2")...), near
}

func signal(t testing.TB, pid int, number syscall.Signal) {
	t.Helper()
	check(t, syscall.Kill(pid, number))
}

// stop returns once every thread of a process has stopped.
func stop(t testing.TB, pid int) {
	t.Helper()
	signal(t, pid, syscall.SIGSTOP)
	eventually(t, func() error {
		for _, path := range filesMatching(t, fmt.Sprintf("/proc/%d/task/*/status", pid)) {
			if status, _ := os.ReadFile(path); !strings.Contains(string(status), "(stopped)") {
				return fmt.Errorf("%s has not stopped", path)
			}
		}
		return nil
	})
}
