package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// WriteFile writes a file in the host's directory, and returns its path.
func (h Host) WriteFile(name, text string) string {
	h.T.Helper()
	path := filepath.Join(h.Dir, name)
	must.NoError(h.T, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// AwaitWarning waits until the status has a warning that has all these parts.
func (h Host) AwaitWarning(parts ...string) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		warnings := h.Status().Warnings
		for _, warning := range warnings {
			if containsAll(warning, parts) {
				return nil
			}
		}
		return fmt.Errorf("there is no warning of %q in %q", parts, warnings)
	})
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// AwaitLog waits until a daemon has logged all these texts.
func AwaitLog(t testing.TB, daemon *testbed.Daemon, texts ...string) {
	t.Helper()
	must.Eventually(t, func() error {
		for _, text := range texts {
			if !strings.Contains(daemon.Log(), text) {
				return fmt.Errorf("nothing has been logged of %q", text)
			}
		}
		return nil
	})
}

// Units of memory.
const (
	MiB = 1 << 20
	GiB = 1 << 30
)

const (
	// H100Bytes is the memory of the simulated H100, less what its driver reserves.
	H100Bytes = (81559 - 480) * MiB
	// H100Share is the memory of one of its 100 shares.
	H100Share = H100Bytes / 100
	// ContextBytes is what a simulated context takes.
	ContextBytes = 400 * MiB

	// Nobody is the id of the unprivileged user and group.
	Nobody = 65534
)

// Host is a simulated host in a test.
type Host struct {
	*testbed.Host
	T testing.TB
}

// NewHost lays out a host, and does not start its hypervisor.
func NewHost(t testing.TB, spec string) Host {
	t.Helper()
	h := Host{&testbed.Host{Tree: need.Build(), Dir: must.TempDir(t), Sim: spec}, t}
	if need.Race() {
		h.detectRaces()
	}
	t.Cleanup(func() {
		if h.Daemon == nil {
			return
		}
		_ = h.Stop(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("the hypervisor's log:\n%s", h.Log())
		}
	})
	return h
}

// StartHost lays out a host and starts its hypervisor.
func StartHost(t testing.TB, spec string) Host {
	t.Helper()
	return NewHost(t, spec).MustStart()
}

// MustStart starts the hypervisor, or starts it again, and waits until it answers.
func (h Host) MustStart() Host {
	h.T.Helper()
	must.NoError(h.T, h.Start(h.T.Context()))
	return h
}

// In returns the host for a subtest.
func (h Host) In(t testing.TB) Host {
	h.T = t
	return h
}

// Crash kills the hypervisor.
func (h Host) Crash() {
	_ = h.Stop(syscall.SIGKILL)
}

// Public moves the host to a copy of the build that any user can read, wherever the checkout is.
func (h Host) Public() Host {
	h.T.Helper()
	tree := filepath.Join(h.Dir, "tree")
	must.NoError(h.T, os.Mkdir(tree, 0o755))
	for _, dir := range []string{"bin", "lib", h.DaemonDir} {
		if dir != "" {
			must.Succeed(h.T, exec.Command("cp", "-r", filepath.Join(string(h.Tree), dir), tree))
		}
	}
	must.Succeed(h.T, exec.Command("chmod", "-R", "a+rX", tree))
	h.Tree = install.Tree(tree)
	return h
}

// Simulator returns the root of the host's simulated driver.
func (h Host) Simulator() simroot.Root {
	return simroot.Root(filepath.Join(h.StateDir(), "sim"))
}

// Status returns the hypervisor's status.
func (h Host) Status() api.Status {
	h.T.Helper()
	status, err := h.Client().Status(h.T.Context())
	must.NoError(h.T, err)
	return status
}

// AwaitGrants waits until there are so many grants, and returns them.
func (h Host) AwaitGrants(count int) (grants []api.Grant) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		grants = h.Status().Grants
		if len(grants) != count {
			return fmt.Errorf("there are %d grants, want %d: %+v", len(grants), count, grants)
		}
		return nil
	})
	return grants
}

// Reserve makes a grant that the test's own process owns.
func (h Host) Reserve(request api.Request) api.Reservation {
	h.T.Helper()
	reservation, err := h.Client().Reserve(h.T.Context(), request)
	must.NoError(h.T, err)
	return reservation
}

// Held returns what the simulator itself counts on the first device.
func (h Host) Held() (bytes uint64) {
	h.T.Helper()
	truth, err := h.Simulator().Devices()
	must.NoError(h.T, err)
	for _, held := range truth[0].HeldBytes {
		bytes += held
	}
	return bytes
}

// GrantDir returns the directory of a grant's files.
func GrantDir(grant api.Reservation) string {
	return grant.Edits.Env[device.GrantVariablePrefix+grant.Grant.ID]
}
