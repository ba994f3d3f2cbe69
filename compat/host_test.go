//go:build compat

package compat

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	// simulatedDevices has whole GPUs, MIG instances and NPUs. The golden files name their UUIDs.
	simulatedDevices = "h100:3,a100/3g+2g:1,910b3:2"
	hostName         = "node-1"
	hostConfig       = "usage: {metaKeys: [team, project]}\nenforcer: {action: kill, gracePeriod: 1s}\n"

	gib = 1 << 30
)

// host is a hypervisor on the simulator, whose build can be replaced.
type host struct {
	*testbed.Host
}

// newHost lays out a host and starts nothing.
func newHost(t *testing.T) host {
	dir, err := testbed.TempDir()
	check(t, err)
	h := host{&testbed.Host{Dir: dir, Sim: simulatedDevices, Config: hostConfig}}
	h.Args = []string{"--hostname", hostName}
	t.Cleanup(func() {
		if h.Daemon != nil {
			_ = h.Stop(syscall.SIGTERM) // the test may have killed it
			if t.Failed() {
				t.Logf("the hypervisor's log:\n%s", tail(h.Log()))
			}
		}
		check(t, h.RemoveDir())
	})
	return h
}

func tail(log string) string { return log[max(len(log)-1500, 0):] }

// start starts a build's hypervisor on whatever state the host has.
func (h host) start(t *testing.T, b build) {
	t.Helper()
	h.Tree = b.Tree
	check(t, h.Start(t.Context()))
}

// stop shuts the hypervisor down cleanly.
func (h host) stop(t *testing.T) {
	t.Helper()
	check(t, h.Stop(syscall.SIGTERM))
}

// runDir holds the control socket, the XID file and the grants' directories.
func (h host) runDir() string { return filepath.Dir(h.Socket()) }

// command returns a build's `prorata` that talks to this host, and finds the build's binaries and samples by name.
// So no path ends up in a grant.
func (h host) command(b build, args ...string) *exec.Cmd {
	cmd := exec.Command(b.Program("prorata"), args...)
	path := fmt.Sprintf("PATH=%s:%s:/usr/bin:/bin", b.Program(""), b.sample(""))
	cmd.Env = testbed.Environ("PRORATA_SOCKET="+h.Socket(), path)
	return cmd
}

func (h host) prorata(t *testing.T, b build, args ...string) []byte {
	t.Helper()
	return output(t, h.command(b, args...))
}

func (h host) raiseXID(t *testing.T, b build, gpu string, xid int) {
	t.Helper()
	h.prorata(t, b, "sim", "fault", filepath.Join(h.StateDir(), "sim"), gpu, "xid", strconv.Itoa(xid))
}

// awaitStatus polls until the hypervisor's status meets a condition, and returns that status.
func (h host) awaitStatus(t *testing.T, what string, holds func(api.Status) bool) (status api.Status) {
	t.Helper()
	eventually(t, func() (err error) {
		status, err = h.Client().Status(t.Context())
		if err == nil && !holds(status) {
			return fmt.Errorf("the status does not show %s", what)
		}
		return err
	})
	return status
}

// awaitGrant polls until a grant meets a condition, and returns that grant.
func (h host) awaitGrant(t *testing.T, what string, matches func(api.Grant) bool) api.Grant {
	t.Helper()
	status := h.awaitStatus(t, what, func(s api.Status) bool { return slices.ContainsFunc(s.Grants, matches) })
	return status.Grants[slices.IndexFunc(status.Grants, matches)]
}

// startLoad runs a build's cuda-load under `prorata run` on GPU 0, and waits until it launches kernels.
func (h host) startLoad(t *testing.T, b build, flags ...string) (*testbed.Load, api.Grant) {
	t.Helper()
	args := slices.Concat([]string{"run", "--use", "0"}, flags, []string{"--", "cuda-load", "ns=5000000"})
	load, err := testbed.StartLoad(h.command(b, args...))
	check(t, err)
	t.Cleanup(load.Kill)
	_, err = load.Ask()
	check(t, err)
	return load, h.awaitGrant(t, "the load's grant", func(g api.Grant) bool {
		return g.Process != nil && g.Process.PID == load.Process.Pid
	})
}

// startDaemon runs a command until the test ends.
func (h host) startDaemon(t *testing.T, name string, cmd *exec.Cmd) *testbed.Daemon {
	t.Helper()
	daemon, err := testbed.StartDaemon(cmd, filepath.Join(h.Dir, name+".log"))
	check(t, err)
	t.Cleanup(func() {
		_ = daemon.Stop(syscall.SIGTERM) // most of them end by the signal
		if t.Failed() && daemon.Log() != "" {
			t.Logf("the log of %s:\n%s", name, tail(daemon.Log()))
		}
	})
	return daemon
}

// workerDir holds the control socket of the worker that startWorker starts.
func (h host) workerDir() string { return filepath.Join(h.Dir, "worker") }

// startWorker starts a build's worker inside a grant of 4 GiB.
func (h host) startWorker(t *testing.T, b build) *testbed.Worker {
	t.Helper()
	cmd := h.command(b, "run", "--use", "0", "--memory", "4GiB", "--", "prorata", "worker", "-p", "0", "-s", "worker")
	cmd.Dir = h.Dir
	worker, err := testbed.StartWorker(t.Context(), cmd, h.Dir, "the-token-of-a-test-worker")
	check(t, err)
	t.Cleanup(func() { _ = worker.Stop(syscall.SIGTERM) })
	return worker
}

// freeAddresses returns distinct loopback addresses that nothing listens on.
func freeAddresses(t *testing.T, count int) (addresses []string) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer func() { check(t, listener.Close()) }()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}
