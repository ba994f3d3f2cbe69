package host

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// startUnmanaged starts a probe on the host's first GPU that has no grant.
func startUnmanaged(h rig.Host) *rig.Probe {
	h.T.Helper()
	return rig.StartProbe(h.T,
		h.Prorata("sim", "run", "--root", string(h.Simulator()), h.Sim, "--", h.Tree.Probe(), "-"))
}

func TestMemoryOfAnUnmanagedProcessIsNotGranted(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	tenant := h.Reserve(api.Request{MemoryBytes: 20 * rig.GiB, ComputePercent: 1})
	h.Probe(tenant).Do("take=%d", 10*rig.GiB)
	unmanaged := startUnmanaged(h)
	unmanaged.Do("take=%d", 40*rig.GiB)
	const held = 40*rig.GiB + rig.ContextBytes
	must.Equal(t, "free memory", h.AwaitUnmanaged(held).FreeMemoryBytes, rig.H100Bytes-20*rig.GiB-held)
	h.AwaitWarning(fmt.Sprintf(
		"(pid %d) hold 40.39 GiB of device 0 (NVIDIA H100 80GB HBM3), which is offered to nobody",
		unmanaged.Cmd.Process.Pid))

	h.Crash()
	must.Equal(t, "what a new hypervisor knows at once", h.MustStart().Status().Devices[0].ForeignBytes, held)
	must.Fail(t, h.Prorata("run", "--memory", "20GiB", "true"), "no room", "processes with no grant")
	must.Fail(t, h.Prorata("resize", tenant.Grant.ID, "--memory", "40GiB"), "has room for this grant to grow to")
	_, err := h.Client().Reserve(t.Context(), api.Request{ShareIDs: h.Status().Devices[0].ShareIDs()[:30]})
	must.Contain(t, fmt.Sprint(err), "no room")

	unmanaged.Do("take=%d", 20*rig.GiB)
	h.AwaitWarning("its tenants may run out of memory")
	unmanaged.Finish()
	must.Succeed(t, h.Prorata("run", "--memory", "55GiB", "true"))
}

func TestTenantsThatCannotBeToldApartAreNotUnmanaged(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.StartHost(t, "h100:1")
	must.Succeed(t, h.Prorata("sim", "fault", string(h.Simulator()), "0", "pids", "own"))
	apart := func(cmd *exec.Cmd) *rig.Probe { // each is pid 1
		cmd.Args = slices.Insert(cmd.Args, 0, "unshare", "--pid", "--fork", "--kill-child")
		cmd.Path = need.Program(t, "unshare")
		return rig.StartProbe(t, cmd)
	}
	for range 2 {
		apart(rig.Under([]api.Reservation{h.Reserve(api.Request{Shares: 25})}, h.Tree.Probe(), "-")).Do("take=%d",
			8*rig.GiB)
	}
	startUnmanaged(h).Do("take=%d", rig.GiB)
	must.Eventually(t, func() error {
		if d := h.Status().Devices[0]; d.UnattributedBytes < 9*rig.GiB {
			return fmt.Errorf("only %d bytes are unattributed", d.UnattributedBytes)
		}
		return nil
	})
	h.AwaitUnmanaged(rig.GiB + rig.ContextBytes)
}
