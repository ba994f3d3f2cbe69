package main

// The matmul group: compute limits on PyTorch's matrix products, with a log of the GPU's clocks. A GPU that is always
// busy with random data may reach its power limit and slow down, so that a limit of 50% gives more than half of the
// throughput. Zeros draw less power, which distinguishes that effect from a limit that is too lax.

import (
	"fmt"
	"math"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// softwarePowerCap is nvmlClocksEventReasonSwPowerCap.
const softwarePowerCap = 0x4

func matmulChecks() (all []check) {
	for _, size := range []int{8192, 2048} {
		for _, data := range []string{"random", "zeros"} {
			name := fmt.Sprint("compute limits, PyTorch matmuls of ", size)
			if data == "zeros" {
				name += ", zeros"
			}
			run := func(b *bench) (string, error) { return checkMatmuls(b, size, data) }
			all = append(all, check{name: name, run: run, timeout: pythonTimeout})
		}
	}
	return all
}

func (b *bench) matmulCommand(size int, data string) ([]string, error) {
	small, err := b.script("library_load.py", "matmul", 256, "random")
	if err != nil {
		return nil, err
	}
	t, err := b.tryScript(small)
	if err != nil {
		return nil, err
	}
	if t.failure == "" {
		return b.script("library_load.py", "matmul", size, data)
	}
	b.useFallback("cuda-load", t)
	// Each of its kernels lasts as long as the product would at 100 TFLOPS.
	return b.loadCommand(fmt.Sprint("grid=128 ns=", 2*size*size*size/100_000)), nil
}

// checkMatmuls verifies a limit by NVML's utilization, and also reports the throughput and the clock.
func checkMatmuls(b *bench, size int, data string) (string, error) {
	command, err := b.matmulCommand(size, data)
	if err != nil {
		return "", err
	}
	sampler, err := b.startSampler()
	if err != nil {
		return "", err
	}
	tenant, err := b.start(&api.Request{}, command)
	if err != nil {
		return "", err
	}
	log, windows, err := b.measureWithClocks("no limit", sampler, tenant)
	if err != nil {
		return "", err
	}
	unlimited := log.mean("utilization")
	fullRate := windows[0].launchRate()
	worst := max(saturated-unlimited, 0)
	details := []string{fmt.Sprintf("none: %.1f busy, %.0f a second, %s", unlimited, fullRate, describeClocks(log))}
	for _, target := range testbed.CapTargets {
		if err := b.setComputeLimit(tenant, target); err != nil {
			return "", err
		}
		log, windows, err := b.measureWithClocks(fmt.Sprint("limit ", target), sampler, tenant)
		if err != nil {
			return "", err
		}
		busy := log.mean("utilization")
		details = append(details, fmt.Sprintf("%g: %.1f busy, %.1f pace, %s",
			target, busy, 100*windows[0].launchRate()/fullRate, describeClocks(log)))
		worst = max(worst, math.Abs(busy-min(target, unlimited)))
	}
	if err := tenant.Finish(); err != nil {
		return "", err
	}
	return b.checkTolerance(strings.Join(details, "; "), worst, 2)
}

func describeClocks(log clockLog) string {
	capped := 0
	for _, sample := range log {
		if reasons := sample.Number("reasons"); reasons > 0 && reasons&softwarePowerCap != 0 {
			capped++
		}
	}
	if capped == 0 {
		return fmt.Sprintf("%.0f MHz", log.mean("sm_mhz"))
	}
	return fmt.Sprintf("%.0f MHz, power-capped in %d%% of samples", log.mean("sm_mhz"), 100*capped/len(log))
}
