package swap

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func awaitGrantWarning(h rig.Host, grantID, want string) {
	h.T.Helper()
	must.AwaitText(h.T, func() string { return strings.Join(h.Grant(grantID).Warnings, "\n") }, want)
}

func TestTenantsOutliveTheHypervisor(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	out, resident := h.Notebook(rig.Swappable(200), large), h.Notebook(rig.Swappable(200), large)
	h.AwaitSwapState(out.ID, api.SwapOut)
	h.AwaitSwapState(resident.ID, api.SwapCopied)
	before := h.Status().SwapMemory.UsedBytes
	h.Crash()

	resident.Run("cell")
	out.Send("check")
	must.AwaitText(t, out.Stderr, "waiting for the hypervisor, which is not running")
	resident.Run("check")
	h.MustStart()
	out.Finished()
	h.AwaitSwapState(resident.ID, api.SwapOut)
	// A process obeys its limits file before it has connected again, and only then offers its image.
	must.Eventually(t, func() error {
		if known := h.Status().SwapMemory.UsedBytes; known != before {
			return fmt.Errorf("the new hypervisor knows of %d bytes of host memory, want %d", known, before)
		}
		return nil
	})
	checkRegionHeld(h)
}

func TestAStoppedVictimIsPassedOver(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	stopped := h.Notebook(rig.Swappable(120), "mib=100")
	h.AwaitSwapState(stopped.ID, api.SwapResident)
	other := h.Notebook(rig.Swappable(120), "mib=100")
	other.Run("busy")
	rig.Signal(t, stopped.Cmd.Process.Pid, syscall.SIGSTOP)
	h.Notebook(rig.Swappable(120), "mib=100").Run("cell")
	must.Equal(t, "whether the other was swapped out instead", other.Grant().Swap.SwapOuts > 0, true)

	must.NoError(t, h.Client().SwapOut(t.Context(), stopped.ID))
	awaitGrantWarning(h, stopped.ID, "may have to wait: its process is stopped or hung")
	rig.Signal(t, stopped.Cmd.Process.Pid, syscall.SIGCONT)
	h.AwaitSwapState(stopped.ID, api.SwapOut)
	checkRegionHeld(h)
}

func TestStubLosesNothingWhenACopyFails(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	n := h.Notebook(rig.Swappable(200), "mib=96 blocks=8 mapped=4")
	must.NoError(t, h.Simulator().FailCopies("0", simroot.CopyOut))
	must.NoError(t, h.Client().SwapOut(t.Context(), n.ID))
	awaitGrantWarning(h, n.ID, "failed")
	must.Equal(t, "the swapped bytes", n.Grant().Devices[0].Swap.SwappedBytes, 0)
	must.Contain(t, n.Stderr(), "cannot copy GPU memory to the host")
	must.NoError(t, h.Simulator().ClearFaults("0"))
	h.AwaitSwapState(n.ID, api.SwapOut)

	must.NoError(t, h.Simulator().FailCopies("0", simroot.CopyIn))
	n.Send("cell")
	must.Equal(t, "whether the call got an error", n.Receive().Result() != testbed.Success, true)
	must.Contain(t, n.Stderr(), "cannot swap GPU memory back in")
	must.NoError(t, h.Simulator().ClearFaults("0"))
	n.Run("check")
}

func TestStubSwapsWithoutPinnedMemory(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	n := h.Notebook(rig.Swappable(200), "mib=80 mapped=1")
	must.NoError(t, h.Simulator().RefusePinning("0"))
	h.SwapOut(n.ID)
	awaitGrantWarning(h, n.ID, "refused to pin")
	n.Run("check")
}

func TestStubWaitsWhileTheGPUIsFull(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	n := h.Notebook(rig.Swappable(200), large)
	late := h.Reserve(rig.Swappable(100))
	h.SwapOut(n.ID)
	unmanaged := rig.StartProbe(t, h.WithoutStub(h.Tree.Probe(), "-"))
	unmanaged.Do("take=%d", 330*rig.MiB)
	n.Send("check")
	allocating := h.StartNotebook(late.Grant.ID, rig.Under([]api.Reservation{late}, h.NotebookCommand("mib=80")...))
	awaitGrantWarning(h, n.ID, "the GPU is full")
	awaitGrantWarning(h, allocating.ID, "the GPU is full")
	must.NoError(t, h.Simulator().DelayFrees("0"))
	unmanaged.Finish()
	n.Finished()
	allocating.Finished()
}

func TestAnEndedGrantGivesAnErrorAndKeepsItsRoom(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	out, resident := h.Notebook(rig.Swappable(200), large), h.Notebook(rig.Swappable(200), large)
	h.AwaitSwapState(out.ID, api.SwapOut)
	must.NoError(t, errors.Join(h.Client().Release(t.Context(), out.ID), h.Client().Release(t.Context(), resident.ID)))
	out.Expect(testbed.OutOfMemory, "check")
	must.Contain(t, out.Stderr(), "has ended while this process was swapped out")
	out.Kill()

	grant := h.Reserve(rig.Swappable(200))
	next := h.StartNotebook(grant.Grant.ID, rig.Under([]api.Reservation{grant}, h.NotebookCommand(large)...))
	h.AwaitWarning("grant "+resident.ID, "the grant has ended and its processes are still running")
	resident.Finish()
	next.Finished()
	checkRegionHeld(h)
}

func TestMemoryThatBypassesTheStubIsCounted(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	grant := h.Reserve(rig.Swappable(200))
	idle := h.Notebook(rig.Swappable(200), large)
	bypassing := h.WithoutStub(h.Tree.Probe(), "-")
	bypassing.Env = append(bypassing.Env, device.GrantVariablePrefix+grant.Grant.ID+"="+rig.GrantDir(grant))
	rig.StartProbe(t, bypassing).Do("take=%d", 180*rig.MiB)
	awaitGrantWarning(h, grant.Grant.ID, "bypassing the stub")
	h.AwaitSwapState(idle.ID, api.SwapOut)
	idle.Kill()
}

func TestTenantsGoOnSwappingAfterARestartWithoutTheirRegion(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	out, resident := h.Notebook(rig.Swappable(280), "mib=250"), h.Notebook(rig.Swappable(280), "mib=250")
	h.AwaitSwapState(out.ID, api.SwapOut)
	h.AwaitSwapState(resident.ID, api.SwapCopied)
	h.Crash()

	h.Config = "deviceSharing: [{sharesPerGpu: 100}]"
	h.MustStart()
	h.AwaitWarning("has swappable grants, but its deviceSharing rule no longer has a swap region")
	out.Run("check")
	resident.Run("check")
}
