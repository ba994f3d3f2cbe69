package remoterig

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
	"github.com/prorata-gpu/prorata/worker"
)

const (
	// WorkerToken is the secret of every worker that the tests start.
	WorkerToken = "a secret of the tests"
)

// CUDA errors that a remote client can get.
const (
	DeviceUnavailable = 46
	NotPermitted      = 800
	DriverMismatch    = 803
)

// Worker is a worker inside a grant of [rig.ClientShare].
type Worker struct {
	*testbed.Worker
	host    rig.Host
	Control worker.Control
}

// StartWorker takes flags of `prorata worker`.
func StartWorker(h rig.Host, flags ...string) Worker {
	h.T.Helper()
	return StartWorkerIn(h, h.ClientCommand, flags...)
}

// StartMathWorker starts a worker that has the simulated cuBLAS and cuDNN.
func StartMathWorker(h rig.Host, flags ...string) Worker {
	h.T.Helper()
	return StartWorker(h, append(flags, "--library-path", h.Tree.SimulatedToolkit())...)
}

// StartWorkerIn starts a worker in a tenant, whose commands the function makes.
func StartWorkerIn(h rig.Host, tenant func(command ...string) *exec.Cmd, flags ...string) Worker {
	h.T.Helper()
	// The directory is deeper than a socket's path may be.
	control := filepath.Join(h.T.TempDir(), strings.Repeat("deep", 30))
	cmd := tenant(append([]string{h.DaemonProgram("prorata"), "worker", "-n", "native", "-p", "0", "-s", control},
		flags...)...)
	cmd.Env = append(append(cmd.Env, h.DaemonEnv...), "TF_ENABLE_LOG=1")
	w, err := testbed.StartWorker(h.T.Context(), cmd, h.Dir, WorkerToken)
	must.NoError(h.T, err)
	h.T.Cleanup(func() {
		_ = w.Stop(syscall.SIGTERM)
		if h.T.Failed() {
			h.T.Logf("the worker's log:\n%s", w.Log())
		}
	})
	return Worker{w, h, worker.Control(control)}
}

// Command returns a command that runs on the worker's GPU.
func (r Worker) Command(command ...string) *exec.Cmd {
	return r.Client(r.host.Tree.Program("prorata"), command...)
}

// At is the same worker, or what stands in for it, as a client reaches it with other settings.
func (r Worker) At(address, token string) Worker {
	r.Worker = &testbed.Worker{Daemon: r.Daemon, Address: address, Token: token}
	return r
}

// Probe starts a probe on the worker's GPU.
func (r Worker) Probe() *rig.Probe {
	r.host.T.Helper()
	return rig.StartProbe(r.host.T, r.Command(r.host.Tree.Probe(), "-"))
}

// Refuses shows that a client's first call fails with that error, and that it says why in one line.
func (r Worker) Refuses(code int, why string) {
	t := r.host.T
	t.Helper()
	result := must.Run(t, r.Command(r.host.Tree.Probe(), "devices", "devices"))
	must.Equal(t, "the probe's output", result.Stdout, strings.Repeat(fmt.Sprintf("devices result=%d\n", code), 2))
	must.Contain(t, result.Stderr, why)
	must.Equal(t, "the number of lines in "+result.Stderr, strings.Count(result.Stderr, "\n"), 1)
}

// AwaitClients waits until the worker has so many clients, and returns them.
func (r Worker) AwaitClients(count int) (clients []worker.Client) {
	t := r.host.T
	t.Helper()
	must.Eventually(t, func() error {
		status, err := r.Control.Status(t.Context())
		clients = status.Clients
		if err == nil && len(clients) != count {
			err = fmt.Errorf("the worker has %d clients, want %d: %+v", len(clients), count, clients)
		}
		return err
	})
	return clients
}

// AwaitLog waits until the worker has logged all these texts.
func (r Worker) AwaitLog(texts ...string) {
	r.host.T.Helper()
	rig.AwaitLog(r.host.T, r.Daemon, texts...)
}

// AwaitFreed waits until the simulator counts no memory.
func (r Worker) AwaitFreed() {
	r.host.T.Helper()
	must.Eventually(r.host.T, func() error {
		if held := r.host.Held(); held != 0 {
			return fmt.Errorf("the GPU still holds %d bytes", held)
		}
		return nil
	})
}

// Library returns the path of a file in the build's lib/prorata.
func Library(h rig.Host, name string) string {
	return filepath.Join(filepath.Dir(h.Tree.Probe()), name)
}

// BuildCases builds testdata/remote/cases.c.
func BuildCases(h rig.Host) string {
	h.T.Helper()
	return Build(h, "cases", "-I../../include")
}

// Build compiles testdata/remote/NAME.c against the remote driver, with further arguments for the compiler.
func Build(h rig.Host, name string, more ...string) string {
	h.T.Helper()
	program := filepath.Join(h.T.TempDir(), name)
	args := append([]string{
		"-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", program, "../testdata/remote/" + name + ".c",
	}, more...)
	if filepath.Base(string(h.Tree)) == "sanitized" {
		args = append(args, "-fsanitize=address,undefined")
	}
	must.Succeed(h.T, exec.Command(need.Program(h.T, "cc"),
		append(args, must.Glob(h.T, h.Tree.Remote(), "*.so.1")...)...))
	return program
}

// StartInOtherNetwork returns a worker, and the network of its clients. One veth pair, eth0, joins the two.
func StartInOtherNetwork(h rig.Host, flags ...string) (Worker, Network) {
	h.T.Helper()
	near, far := NewNetwork(h.T), NewNetwork(h.T)
	near.IP(h.T, "link add eth0 type veth peer name eth0 netns "+far.pid)
	for n, address := range map[Network]string{near: "192.0.2.1/30", far: "192.0.2.2/30"} {
		n.IP(h.T, "address add "+address+" dev eth0")
		n.IP(h.T, "link set eth0 up")
	}
	return StartWorkerIn(h, func(command ...string) *exec.Cmd { return far.Enter(h.T, h.ClientCommand(command...)) },
		append(flags, "--bind", "192.0.2.2")...), near
}
