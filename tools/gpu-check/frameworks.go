package main

// The frameworks group: each framework that is installed computes under a grant, and runs out of memory at its limit.

import (
	"fmt"
	"os/exec"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// framework is one of the functions of frameworks.py, in one configuration.
type framework struct {
	name, function, setting string
}

func frameworkChecks() (all []check) {
	const allocator = "PYTORCH_CUDA_ALLOC_CONF="
	for _, f := range []framework{
		{"PyTorch", "pytorch", allocator + "backend:native"},
		{"PyTorch, expandable segments", "pytorch", allocator + "expandable_segments:True"},
		{"PyTorch, cudaMallocAsync", "pytorch", allocator + "backend:cudaMallocAsync"},
		{"PyTorch, CUDA graphs", "pytorch_graphs", allocator + "backend:native"},
		{"PyTorch, CUDA graphs with cudaMallocAsync", "pytorch_graphs", allocator + "backend:cudaMallocAsync"},
		{"JAX", "jax", "XLA_PYTHON_CLIENT_PREALLOCATE=false"},
		{"CuPy", "cupy", "CUPY_CACHE_IN_MEMORY=1"},
		{"Triton", "triton", allocator + "backend:native"},
	} {
		all = append(all, check{name: f.name, run: f.check, timeout: pythonTimeout})
	}
	return all
}

func (f framework) check(b *bench) (string, error) {
	script, err := b.script("frameworks.py", f.function)
	if err != nil {
		return "", err
	}
	configured := func(cmd *exec.Cmd, maxGiB string) *exec.Cmd {
		cmd.Args = append(cmd.Args, maxGiB)
		cmd.Env = append(cmd.Env, f.setting, "TRITON_CACHE_DIR="+b.host.Dir)
		return cmd
	}
	if _, err := b.steps(configured(b.withoutGrant(script...), "0"), ok); err != nil {
		return "", skipBrokenWithoutProrata(err.Error())
	}
	steps, err := b.steps(configured(b.withGrant(script...), "6"), oom)
	if err != nil {
		return "", err
	}
	taken := steps[0].Number("bytes")
	if total := steps[0].Number("total"); taken > limit || taken < limit/4 || (total != 0 && total != limit) {
		return "", fmt.Errorf("under a limit of %d bytes it saw %d and took %d", limit, total, taken)
	}
	return "computes, and gets out-of-memory after " + bytesize.Format(uint64(taken)) + " of 4 GiB", nil
}
