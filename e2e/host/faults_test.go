package host

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestWhatIsChangedOnAFullDiskOutlastsARestart(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.NewHost(t, "h100:1")
	rig.MountTmpfs(t, h.StateDir(), "8m")
	h.MustStart()
	released, thawed := h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB}), h.Reserve(api.Request{Shares: 10})
	tenant := h.Probe(released)
	tenant.Do("take=3GiB")
	must.Succeed(t, h.Prorata("freeze", thawed.Grant.ID))

	filler := rig.FillDisk(t, h.StateDir())
	must.Succeed(t, h.Prorata("release", released.Grant.ID))
	must.Succeed(t, h.Prorata("thaw", thawed.Grant.ID))
	must.Fail(t, h.Prorata("resize", thawed.Grant.ID, "--memory", "1GiB"), "was not changed", "no space left")
	h.Crash()
	must.NoError(t, os.Remove(filler))

	for range 2 { // first by the marks, and then by the ledger
		grant := h.MustStart().AwaitGrants(1)[0]
		must.Equal(t, "the grant that is left", grant.ID, thawed.Grant.ID)
		must.Equal(t, "whether it is frozen", grant.Frozen, false)
		must.Equal(t, "the result of the released tenant's allocation", ask(tenant, "take=1MiB") != 0, true)
		h.Crash()
	}
}

func ask(p *rig.Probe, step string) int64 {
	p.Send(step)
	return p.Receive().Number("result")
}

func TestATenantThatEnlargesItsUsageFileHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.NewHost(t, "h100:1").WithMetrics()
	run := filepath.Dir(h.Socket())
	rig.MountTmpfs(t, run, "8m")
	h.MustStart()
	path := filepath.Join(rig.GrantDir(h.Reserve(api.Request{Shares: 10})), "usage")
	allocated := func() int64 {
		info, err := os.Stat(path)
		must.NoError(t, err)
		return max(info.Size(), 512*info.Sys().(*syscall.Stat_t).Blocks)
	}
	proper := allocated()
	for _, script := range []string{`head -c 100M /dev/zero >>"$0"`, `fallocate --keep-size --length 7M "$0"`} {
		must.Run(t, exec.Command("sh", "-c", script, path)) // it may find the disk full
		must.Succeed(t, h.Prorata("run", "--shares", "1", "true"))
		must.Eventually(t, func() error {
			if got := allocated(); got > proper {
				return fmt.Errorf("after %s the file has %d bytes, want %d", script, got, proper)
			}
			return nil
		})
	}

	// Whoever else fills it, the host says that it can make no grant.
	awaitReadiness := func(want int) {
		must.Eventually(t, func() error {
			if got, text := h.Fetch(h.MetricsURL() + "/readyz"); got != want {
				return fmt.Errorf("/readyz answers %d %s, want %d", got, text, want)
			}
			return nil
		})
	}
	filler := rig.FillDisk(t, run)
	awaitReadiness(http.StatusServiceUnavailable)
	h.AwaitWarning("is full")
	must.NoError(t, os.Remove(filler))
	awaitReadiness(http.StatusOK)
}

// inTimeNamespace has a command run with both of its clocks moved by some seconds.
func inTimeNamespace(t *testing.T, seconds int, cmd *exec.Cmd) *exec.Cmd {
	offset := fmt.Sprint(seconds)
	prefix := []string{need.Program(t, "unshare"), "--time", "--monotonic", offset, "--boottime", offset, "--fork",
		"--kill-child"}
	if err := exec.Command(prefix[0], append(prefix[1:], "true")...).Run(); err != nil {
		need.Skip(t, "time namespaces")
	}
	cmd.Path, cmd.Args = prefix[0], append(prefix, cmd.Args...)
	return cmd
}

func TestAProcessInAnotherTimeNamespaceHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(rig.Compute(20, 50))
	ahead := h.StartLoad(inTimeNamespace(t, 1_000_000, rig.Under([]api.Reservation{grant}, h.LoadCommand("")...)))
	ahead.AwaitLaunches(200)
	// They share one token bucket, in which the first has left its own idea of the time.
	h.Load("", grant).AwaitLaunches(200)
	ahead.AwaitLaunches(200)
}

func TestAHypervisorInAnotherTimeNamespaceKeepsLiveGrants(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.StartHost(t, "h100:1")
	first := h.Reserve(api.Request{Shares: 10})
	h.Crash()

	cmd := h.Prorata("hypervisor", "--config", os.DevNull, "--state-dir", h.StateDir(), "--sim", h.Sim)
	moved, err := testbed.StartDaemon(inTimeNamespace(t, 1_000_000, cmd), filepath.Join(h.Dir, "moved.log"))
	must.NoError(t, err)
	t.Cleanup(func() { _ = moved.Stop(syscall.SIGKILL) })
	rig.AwaitLog(t, moved, "listening")
	must.Equal(t, "the grant in the other namespace", h.AwaitGrants(1)[0].ID, first.Grant.ID)
	h.Reserve(api.Request{Shares: 10})

	children := must.ReadFile(t, fmt.Sprintf("/proc/%d/task/%[1]d/children", moved.PID()))
	must.Succeed(t, exec.Command("kill", strings.TrimSpace(children)))
	must.NoError(t, moved.Stop(0))
	h.MustStart().AwaitGrants(2)
}
