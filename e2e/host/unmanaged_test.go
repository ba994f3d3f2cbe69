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
		"(pid %d) are using 40.39 GiB on device 0 (NVIDIA H100 80GB HBM3), which is not available to tenants",
		unmanaged.Cmd.Process.Pid))

	h.Crash()
	must.Equal(t, "what a new hypervisor knows at once", h.MustStart().Status().Devices[0].ForeignBytes, held)
	must.Fail(t, h.Prorata("run", "--memory", "20GiB", "true"), "insufficient capacity", "unmanaged processes")
	must.Fail(t, h.Prorata("resize", tenant.Grant.ID, "--memory", "40GiB"), "can grow to at most")
	h.ExpectNoRoom(api.Request{ShareIDs: h.Status().Devices[0].ShareIDs()[:30]})

	unmanaged.Do("take=%d", 20*rig.GiB)
	h.AwaitWarning("may get CUDA out-of-memory errors")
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
