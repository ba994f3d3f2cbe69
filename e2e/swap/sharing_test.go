package swap

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// large is a notebook of which two do not fit the region together, under a limit of 200 MiB.
const large = "mib=168 blocks=4 mapped=2"

func checkRegionHeld(h rig.Host) {
	h.T.Helper()
	devices, err := h.Simulator().Devices()
	must.NoError(h.T, err)
	if peak := devices[0].PeakBytes; peak > rig.SwapRegion {
		h.T.Errorf("the GPU has had %d MiB in use, and the swap region has %d", peak/rig.MiB, rig.SwapRegion/rig.MiB)
	}
}

func TestNothingMovesWhileTheLimitsFit(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	must.Contain(t, h.Log(), "swapping GPU memory is experimental")
	notebooks := []rig.Notebook{h.Notebook(rig.Swappable(160), "mib=128"), h.Notebook(rig.Swappable(160), "mib=128")}
	// Each has its whole limit, so neither needs the hypervisor to allocate again.
	h.Crash()
	for _, n := range notebooks {
		n.Run("cell")
	}
	h.MustStart()
	for _, n := range notebooks {
		must.Equal(t, "the swapping", *n.Grant().Swap, api.GrantSwap{State: api.SwapResident})
	}
}

func TestStubIdleTenantsMakeRoomInTheirOrder(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	start := func(qos device.QoS) rig.Notebook {
		request := rig.Swappable(120)
		request.QoS = qos
		return h.Notebook(request, "mib=80 blocks=8")
	}
	high, low, busy := start(device.QoSHigh), start(device.QoSLow), start(device.QoSLow)
	busy.Run("busy")
	h.AwaitSwapState(high.ID, api.SwapCopied)
	copied := h.AwaitSwapState(low.ID, api.SwapCopied)
	must.Equal(t, "the bytes copied while it was idle", copied.Swap.CopiedOutBytes, 80*rig.MiB)

	h.Notebook(rig.Swappable(120), "mib=40")
	evicted := h.AwaitSwapState(low.ID, api.SwapOut)
	// The region has 320 MiB, of which four tenants keep 24 each, and they have 280 MiB of data.
	must.Equal(t, "what it gave up", evicted.Devices[0].Swap.SwappedBytes, 60*rig.MiB)
	must.Equal(t, "the bytes copied by then", evicted.Swap.CopiedOutBytes, 80*rig.MiB)
	must.Equal(t, "the swap-outs of the others", high.Grant().Swap.SwapOuts+busy.Grant().Swap.SwapOuts, 0)

	// A call makes the copy stale, so the next swap-out must not use it.
	high.Run("cell")
	h.SwapOut(high.ID)
	high.Run("check")
	low.Run("check")
	must.Equal(t, "its swap-ins", low.Grant().Swap.SwapIns, 1)
	checkRegionHeld(h)
}

func TestStubBusyTenantsTakeSlices(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	neighbour := h.Probe(h.Reserve(api.Request{Shares: 20}))
	notebooks := []rig.Notebook{
		h.Notebook(rig.Swappable(200), large+" threads=2 graph=1"), h.Notebook(rig.Swappable(200), large+" graph=2"),
	}
	for _, n := range notebooks {
		n.Run("busy")
	}
	room := neighbour.Free()
	must.Eventually(t, func() error {
		neighbour.HasExactly(room)
		for _, n := range notebooks {
			if swap := n.Grant().Swap; swap.SwapIns == 0 || swap.WaitSeconds < 4 {
				return fmt.Errorf("grant %s has not yet waited for a time slice and got one: %+v", n.ID, *swap)
			}
		}
		return nil
	})
	for _, n := range notebooks {
		if swaps := n.Grant().Swap.SwapIns; swaps > 2+uint64(n.Grant().Swap.WaitSeconds/4) {
			t.Errorf("grant %s has been swapped in %d times, which is too often for time slices of 5 s", n.ID, swaps)
		}
		n.Kill()
	}
}

func TestProcessesOfOneTenantSwapTogether(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	grant := h.Reserve(rig.Swappable(200))
	var processes []rig.Notebook
	for range 4 { // their contexts alone are more than the rule's unswappable memory
		n := h.StartNotebook(grant.Grant.ID, rig.Under([]api.Reservation{grant}, h.NotebookCommand("mib=36")...))
		n.Finished()
		processes = append(processes, n)
	}
	other := h.Notebook(rig.Swappable(200), large)
	for _, n := range processes {
		n.Run("cell")
		other.Run("cell")
	}
	must.Equal(t, "whether they were swapped", h.Grant(grant.Grant.ID).Swap.SwapIns > 0, true)
	processes[0].Kill()
	h.SwapOut(grant.Grant.ID)
	checkRegionHeld(h)
}

func TestAPausedTenantIsSwappedOutWithItsLaunchWaiting(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	request := rig.Swappable(200)
	request.ComputeLimitPercent = 50
	paused := h.Notebook(request, large+" threads=2 kernels=20")
	paused.Run("busy")
	_, err := h.Client().Freeze(t.Context(), paused.ID)
	must.NoError(t, err)
	other := h.Notebook(rig.Swappable(200), large)
	h.AwaitSwapState(paused.ID, api.SwapOut)
	other.Run("cell")
	_, err = h.Client().Thaw(t.Context(), paused.ID)
	must.NoError(t, err)
	paused.Run("check")
	must.Equal(t, "whether it was swapped in", paused.Grant().Swap.SwapIns > 0, true)
}

func TestMonitoringSwapsNobodyIn(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	grant := h.Reserve(rig.Swappable(200))
	n := h.StartNotebook(grant.Grant.ID, rig.Under([]api.Reservation{grant}, h.NotebookCommand("mib=100")...))
	n.Finished()
	must.Contain(t, must.Succeed(t, h.Prorata("swap", "out", n.ID)), "100 MiB")
	seen := h.Probe(grant).Do("nvml")
	must.Equal(t, "whether NVML shows the swapped memory as used", seen.Number("used") >= 100*rig.MiB, true)
	h.AwaitSwapState(n.ID, api.SwapOut)

	must.Succeed(t, h.Prorata("swap", "in", n.ID))
	swap := n.Grant().Swap
	must.Equal(t, "the swap-ins and their bytes", fmt.Sprint(swap.SwapIns, swap.CopiedInBytes/rig.MiB), "1 100")
	must.ErrorIs(t, h.Client().SwapOut(t.Context(), h.Reserve(api.Request{Shares: 1}).Grant.ID), api.ErrInvalid)
}

func TestEachProcessHasItsOwnImage(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	inodes := map[string]bool{}
	for range 2 {
		n := h.Notebook(rig.Swappable(100), "mib=20")
		h.SwapOut(n.ID)
		for line := range strings.Lines(must.ReadFile(t, fmt.Sprintf("/proc/%d/maps", n.Cmd.Process.Pid))) {
			if strings.Contains(line, "memfd:prorata-swap") {
				inodes[strings.Fields(line)[4]] = true
			}
		}
		// A descriptor that outlives the process must not keep its pages.
		for _, path := range must.Glob(t, fmt.Sprintf("/proc/%d/fd/*", n.Cmd.Process.Pid)) {
			if name, _ := os.Readlink(path); strings.Contains(name, "memfd:prorata-swap") {
				kept, err := os.Open(path)
				must.NoError(t, err)
				t.Cleanup(func() { _ = kept.Close() })
			}
		}
		must.Equal(t, "the host memory in use", h.Status().SwapMemory.UsedBytes, 20*rig.MiB)
		n.Kill()
		must.Eventually(t, func() error {
			if used, kept := h.Status().SwapMemory.UsedBytes, rig.HostImageBytes(os.Getpid()); used+kept > 0 {
				return fmt.Errorf("%d bytes are in use, and %d are behind the descriptor", used, kept)
			}
			return nil
		})
	}
	must.Equal(t, "the number of images", len(inodes), 2)
}
