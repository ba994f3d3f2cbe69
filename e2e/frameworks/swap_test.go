//go:build frameworks

package frameworks

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// No two of the three fit the region together, so each step swaps one in for another.
func TestPyTorchTakesTurnsInASwapRegion(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1,strict-memory,memory=1000MiB,context=16MiB")
	h.Config = "swapMemory: 3GiB\n" +
		"deviceSharing: [{sharesPerGpu: 100, swap: {shares: 100, factor: 2.1, unswappable: 128MiB}}]"
	h.MustStart()
	var tenants []*rig.Probe
	for _, allocator := range []string{"backend:native", "expandable_segments:True", "expandable_segments:True"} {
		command := withOurRuntime(h, remoterig.PyTorchCase(t, "notebook")...)
		cmd := h.Prorata(append(strings.Fields("run --swappable --memory 700MiB --"), command...)...)
		cmd.Env = append(cmd.Env, "PYTORCH_CUDA_ALLOC_CONF="+allocator)
		tenants = append(tenants, rig.StartProbe(t, cmd))
	}
	for _, p := range tenants {
		p.AwaitLine("ready")
	}
	for _, step := range []string{"product", "graph", "capture", "train", "empty_cache", "read_back"} {
		for _, p := range tenants {
			p.Do("%s", step)
		}
	}
	for _, grant := range h.Status().Grants {
		must.Equal(t, fmt.Sprintf("whether it was swapped in for most steps: %+v", *grant.Swap),
			grant.Swap.SwapIns >= 5, true)
	}

	// Monitoring brings none back.
	for i, p := range tenants {
		grants := h.Status().Grants
		id := grants[slices.IndexFunc(grants, func(g api.Grant) bool { return g.Process.PID == p.Cmd.Process.Pid })].ID
		before := h.SwapOut(id).Swap.SwapIns
		p.Do("monitor")
		must.Equal(t, fmt.Sprint("the swap-ins of tenant ", i), h.Grant(id).Swap.SwapIns, before)
		p.Finish()
	}
}

func TestLlamaDecodesWhileItIsSwapped(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1,strict-memory,memory=2GiB,context=16MiB")
	h.Config = "swapMemory: 2GiB\ndeviceSharing: [{sharesPerGpu: 100, swap: {shares: 100, factor: 1}}]"
	h.MustStart()
	command := withOurRuntime(h, llama(h, 160)...)
	cmd := h.Prorata(append(strings.Fields("run --swappable --memory 1GiB --"), command...)...)
	var swapIns uint64
	done := make(chan must.Result)
	go func() { done <- must.Run(t, cmd) }()
	for {
		select {
		case result := <-done:
			checkDecoded(t, result, 160)
			must.Equal(t, fmt.Sprint("whether ", swapIns, " swap-ins are several"), swapIns >= 3, true)
			return
		default:
		}
		for _, grant := range h.Status().Grants {
			swapIns = grant.Swap.SwapIns
			if grant.Swap.Requested == "" {
				_ = h.Client().SwapOut(t.Context(), grant.ID) // the grant may have ended
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
}
