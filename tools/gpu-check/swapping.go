package main

// The swapping group: prorata swaps real programs out and in, and their results must not change by a bit.

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// swapShareBytes gives the largest GPUs fewer shares than the maximum.
const swapShareBytes = 64 * mib

func swappingChecks() []check {
	all := []check{
		{name: "allocations, mappings and graphs", run: checkNotebookSwaps},
		{name: "three tenants beside a guaranteed one", run: checkTakingTurns, timeout: pythonTimeout},
		{name: "speed, beside the driver's checkpoint", run: measureSwapSpeed, measures: true, timeout: pythonTimeout},
	}
	const allocator = "PYTORCH_CUDA_ALLOC_CONF="
	for _, f := range []framework{
		{"PyTorch", "pytorch", allocator + "backend:native"},
		{"PyTorch, expandable segments", "pytorch", allocator + "expandable_segments:True"},
		{"JAX", "jax", "XLA_PYTHON_CLIENT_MEM_FRACTION=.5"},
		{"CuPy", "cupy", "CUPY_CACHE_IN_MEMORY=1"},
		{"Triton and torch.compile", "triton", allocator + "backend:native"},
	} {
		all = append(all, check{name: f.name, run: f.checkSwapped, timeout: pythonTimeout})
	}
	return all
}

// useSwapRegion restarts the check's hypervisor with a region of at least some size.
func (b *bench) useSwapRegion(bytes uint64, factor int) error {
	shares := (bytes + swapShareBytes - 1) / swapShareBytes
	if err := b.requireFree(shares * swapShareBytes); err != nil {
		return err
	}
	b.host.Config = fmt.Sprintf("swapMemory: %dB\n"+
		"deviceSharing: [{uuid: %s, shareSize: %dB, swap: {shares: %d, factor: %d}}]",
		shares*swapShareBytes*uint64(factor), b.gpu.UUID, swapShareBytes, shares, factor)
	if err := b.host.Stop(syscall.SIGTERM); err != nil {
		return err
	}
	return b.host.Start(b.ctx)
}

// swappable is a running process of a swappable grant.
type swappable struct {
	load
	// loaded is its first line.
	loaded testbed.Step
}

func (b *bench) startSwappable(limitBytes uint64, command []string) (s swappable, err error) {
	s.load, err = b.launch(&api.Request{MemoryBytes: limitBytes, Swappable: true}, command)
	if err == nil {
		s.loaded, err = expectRight(s.Next())
	}
	return s, err
}

func expectRight(step testbed.Step, err error) (testbed.Step, error) {
	if err == nil && (step.Result() != ok || step.Number("wrong") > 0) {
		err = fmt.Errorf("the step %q gave %d, and %d wrong words", step["step"], step.Result(), step.Number("wrong"))
	}
	return step, err
}

func (b *bench) grantOf(s swappable) (api.Grant, error) {
	status, err := b.host.Client().Status(b.ctx)
	for _, grant := range status.Grants {
		if grant.ID == s.grant {
			return grant, err
		}
	}
	return api.Grant{}, cmp.Or(err, errors.New("the tenant's grant has ended"))
}

// swapOut returns once the driver too reports that the memory has left the GPU.
func (b *bench) swapOut(s swappable) (grant api.Grant, err error) {
	if err := b.host.Client().SwapOut(b.ctx, s.grant); err != nil {
		return grant, err
	}
	const rounding = 64 * mib
	err = b.await("the tenant to be swapped out", func() (bool, error) {
		grant, err = b.grantOf(s)
		if err != nil || grant.Swap.Requested != "" {
			return false, err
		}
		if grant.Swap.State != api.SwapOut {
			return false, fmt.Errorf("it is %s, and not swapped out: %q", grant.Swap.State, grant.Warnings)
		}
		held := grant.Devices[0]
		return held.MemoryMeasuredBytes < held.Swap.UnswappableBytes+min(rounding, held.Swap.SwappedBytes), nil
	})
	return grant, err
}

func describeSwapped(grant api.Grant) string {
	swap := grant.Devices[0].Swap
	return fmt.Sprintf("%s swapped out, and %s unswappable",
		bytesize.Format(swap.SwappedBytes), bytesize.Format(swap.UnswappableBytes))
}

// notebookBytes returns how much data each of some notebooks may have.
func (b *bench) notebookBytes(count uint64) uint64 {
	return min(4*gib, b.hostMemory/count) / (8 * mib) * (8 * mib)
}

func (b *bench) startNotebook(bytes uint64, settings ...any) (swappable, error) {
	command := b.cudaProgram("cuda-notebook", append([]any{fmt.Sprint("mib=", bytes/mib)}, settings...)...)
	return b.startSwappable(bytes+device.DefaultUnswappableBytes, command)
}

func checkNotebookSwaps(b *bench) (string, error) {
	bytes := b.notebookBytes(4)
	if err := b.useSwapRegion(bytes+device.DefaultUnswappableBytes, 1); err != nil {
		return "", err
	}
	s, err := b.startNotebook(bytes, "threads=2", "blocks=2", "mapped=1", "graph=1")
	if err != nil {
		return "", err
	}
	var grant api.Grant
	for _, step := range []string{"cell", "cell", "check"} {
		grant, err = b.swapOut(s)
		if err == nil {
			_, err = expectRight(s.Do(step))
		}
		if err != nil {
			return "", err
		}
	}
	return "every word is right after three swaps, with " + describeSwapped(grant), s.Finish()
}

// The region has room for the data of only one of the three.
func checkTakingTurns(b *bench) (string, error) {
	bytes := b.notebookBytes(4)
	if err := b.useSwapRegion(bytes+3*device.DefaultUnswappableBytes, 3); err != nil {
		return "", err
	}
	neighbour, err := b.start(&api.Request{}, b.loadCommand("ns=100000 burst=1 think=1000000"))
	if err != nil {
		return "", err
	}
	var tenants [3]swappable
	for i := range tenants {
		tenants[i], err = b.startNotebook(bytes, fmt.Sprint("mapped=", i), fmt.Sprint("graph=", i))
		if err != nil {
			return "", err
		}
	}
	for round := range 3 {
		if round == 2 {
			tenants[0].Kill()
		}
		for _, s := range tenants[round/2:] {
			if _, err := expectRight(s.Do("cell")); err != nil {
				return "", err
			}
		}
	}
	grant, err := b.grantOf(tenants[2])
	if err == nil && grant.Swap.SwapIns < 2 {
		err = fmt.Errorf("a tenant was swapped in only %d times", grant.Swap.SwapIns)
	}
	if err := errors.Join(err, tenants[1].Finish(), tenants[2].Finish()); err != nil {
		return "", err
	}
	step, err := neighbour.Ask()
	return fmt.Sprintf("each read back its %s, also after one was killed; the neighbour's p99 was %.2f ms",
		bytesize.Format(bytes), float64(step.Number("p99"))/1e6), err
}

// timeSwapIn returns how long a swap-in blocks a call, once the image is pinned.
func (b *bench) timeSwapIn(bytes uint64) (wait time.Duration, err error) {
	s, err := b.startNotebook(bytes, "blocks=1")
	for round := 0; err == nil && round < 3; round++ {
		var before, after api.Grant
		before, err = b.swapOut(s)
		if err == nil {
			_, err = expectRight(s.Do("cell"))
		}
		if err == nil {
			after, err = b.grantOf(s)
		}
		if err == nil {
			wait = time.Duration((after.Swap.WaitSeconds - before.Swap.WaitSeconds) * float64(time.Second))
			b.recordSteps("prorata",
				testbed.Step{"step": "swap-in", "bytes": fmt.Sprint(bytes), "ns": fmt.Sprint(int64(wait))})
		}
	}
	if err != nil {
		return 0, err
	}
	return wait, s.Finish()
}

func measureSwapSpeed(b *bench) (string, error) {
	bytes := b.notebookBytes(2)
	if err := b.useSwapRegion(bytes+device.DefaultUnswappableBytes, 1); err != nil {
		return "", err
	}
	wait, err := b.timeSwapIn(bytes)
	if err != nil {
		return "", err
	}
	copies, err := b.experiment("copies", min(gib, bytes/2))
	if err != nil {
		return "", err
	}
	rate, pinned := float64(bytes)/float64(wait), copies.where("memory", "pinned").where("direction", "in").throughput()
	detail := fmt.Sprintf("%s is swapped in in %.0f ms, at %.1f GB/s, which is %.2f of a pinned copy",
		bytesize.Format(bytes), wait.Seconds()*1000, rate, rate/pinned)
	checkpoint, err := b.experiment("checkpoint", bytes, 0)
	if _, isSkip := errors.AsType[skipped](err); isSkip {
		return fmt.Sprintf("%s; the driver has no checkpoint: %v", detail, err), nil
	}
	restore := checkpoint.where("round", "2").where("phase", "restore").median("ns")
	return fmt.Sprintf("%s; the driver's checkpoint restores it in %.0f ms", detail, restore/1e6), err
}

// checkSwapped makes each operation the first after a swap-out, and compares its result with that from before.
func (f framework) checkSwapped(b *bench) (string, error) {
	script, err := b.script("swapping.py", f.function)
	if err != nil {
		return "", err
	}
	command := append([]string{"env", f.setting, "TRITON_CACHE_DIR=" + b.host.Dir}, script...)
	trial, err := b.tryScript(command)
	if err != nil {
		return "", err
	} else if trial.failure != "" {
		return "", skipBrokenWithoutProrata(trial.failure)
	}
	if err := b.useSwapRegion(limit, 1); err != nil {
		return "", err
	}
	s, err := b.startSwappable(limit, command)
	if err != nil {
		return "", err
	}
	var grant api.Grant
	for operation := range strings.SplitSeq(s.loaded["operations"], ",") {
		grant, err = b.compareAcrossSwap(s, operation)
		if err != nil {
			return "", fmt.Errorf("%s: %w", operation, err)
		}
	}
	return fmt.Sprintf("the same bits from %s, with %s", s.loaded["operations"], describeSwapped(grant)), s.Finish()
}

func (b *bench) compareAcrossSwap(s swappable, operation string) (grant api.Grant, err error) {
	var digests [3]string
	for i := range digests {
		if i == 2 {
			grant, err = b.swapOut(s)
			if err != nil {
				return grant, err
			}
		}
		step, err := expectRight(s.Do(operation))
		if err != nil {
			return grant, err
		}
		b.recordSteps(fmt.Sprint("swaps=", i/2), step)
		digests[i] = step["digest"]
	}
	switch {
	case digests[0] != digests[1]:
		return grant, errors.New("its result varies even with no swap")
	case digests[1] != digests[2]:
		return grant, errors.New("its result has changed after a swap")
	}
	return grant, nil
}
