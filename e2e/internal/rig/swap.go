package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Swapped memory is real RAM, so the hosts that swap have small GPUs, with shares of 4 MiB.
const (
	// SmallGPUs follows the count in a spec.
	SmallGPUs = ",strict-memory,memory=400MiB,context=8MiB"
	// SwapRegion is the size of each of their regions under [SwapConfig], which leaves 80 MiB guaranteed.
	SwapRegion = 320 * MiB
	SwapConfig = "swapMemory: 2GiB\n" +
		"deviceSharing: [{sharesPerGpu: 100, swap: {shares: 80, factor: 2.5, unswappable: 24MiB}}]"
)

// NewSwapHost lays out a host with some small GPUs and [SwapConfig].
func NewSwapHost(t testing.TB, gpus int) Host {
	t.Helper()
	h := NewHost(t, fmt.Sprint("h100:", gpus, SmallGPUs))
	h.Config = SwapConfig
	return h
}

// Swappable returns the request for a swappable grant.
func Swappable(mib uint64) api.Request {
	return api.Request{MemoryBytes: mib * MiB, Swappable: true}
}

// Notebook is a running cuda-notebook. Its exit at the end of the test checks all of its data.
type Notebook struct {
	*Probe
	ID   string
	host Host
}

// NotebookCommand returns the command of a cuda-notebook with some settings.
func (h Host) NotebookCommand(settings string) []string {
	return append([]string{filepath.Join(filepath.Dir(h.Tree.Probe()), "cuda-notebook")}, strings.Fields(settings)...)
}

// Notebook starts one on a new grant, and waits until it has its data.
func (h Host) Notebook(request api.Request, settings string) Notebook {
	h.T.Helper()
	grant := h.Reserve(request)
	n := h.StartNotebook(grant.Grant.ID, Under([]api.Reservation{grant}, h.NotebookCommand(settings)...))
	n.Finished()
	return n
}

// StartNotebook starts a command that becomes a notebook of a grant.
func (h Host) StartNotebook(grantID string, cmd *exec.Cmd) Notebook {
	h.T.Helper()
	return Notebook{StartProbe(h.T, cmd), grantID, h}
}

// Finished returns the result of the notebook's next step, which must have succeeded with no wrong word.
func (n Notebook) Finished() testbed.Step {
	n.T.Helper()
	step := n.Receive()
	if step.Result() != testbed.Success || step.Number("wrong") != 0 {
		n.T.Fatalf("the notebook of grant %s said %v\n%s", n.ID, step, n.Stderr())
	}
	return step
}

// Run takes a step.
func (n Notebook) Run(step string) testbed.Step {
	n.T.Helper()
	n.Send(step)
	return n.Finished()
}

// Grant returns the notebook's grant as the status has it.
func (n Notebook) Grant() api.Grant {
	n.T.Helper()
	return n.host.Grant(n.ID)
}

// Grant returns a live grant as the status has it.
func (h Host) Grant(id string) api.Grant {
	h.T.Helper()
	for _, grant := range h.Status().Grants {
		if grant.ID == id {
			return grant
		}
	}
	h.T.Fatalf("grant %s is not in the status", id)
	return api.Grant{}
}

// AwaitSwapState waits until a grant is in a state, with no request under way.
func (h Host) AwaitSwapState(id string, want api.SwapState) (grant api.Grant) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		grant = h.Grant(id)
		if grant.Swap.State != want || grant.Swap.Requested != "" {
			return fmt.Errorf("grant %s is %+v with the warnings %q, want %s", id, *grant.Swap, grant.Warnings, want)
		}
		return nil
	})
	return grant
}

// SwapOut swaps an idle tenant out, and waits until that is done.
func (h Host) SwapOut(id string) api.Grant {
	h.T.Helper()
	must.NoError(h.T, h.Client().SwapOut(h.T.Context(), id))
	return h.AwaitSwapState(id, api.SwapOut)
}

// HostImageBytes returns the RAM in the host images that a process has open.
func HostImageBytes(pid int) (bytes uint64) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, path := range paths {
		var stat syscall.Stat_t
		name, _ := os.Readlink(path)
		if strings.Contains(name, "memfd:prorata-swap") && syscall.Stat(path, &stat) == nil {
			bytes += uint64(stat.Blocks) * 512
		}
	}
	return bytes
}
