package main

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/prorata-gpu/prorata/internal/bytesize"
)

//go:embed python/frameworks.py
var frameworksScript []byte

//go:embed python/matmuls.py
var matmulsScript []byte

// script writes one out. Triton reads a kernel's source, so it must be a file.
func (b *bench) script(name string, text []byte) (string, error) {
	path := filepath.Join(b.host.Dir, name)
	return path, os.WriteFile(path, text, 0o644)
}

func cannotRunBare(err error) error {
	reason := err.Error()
	return skipped("it does not run even without prorata: ..." + reason[max(len(reason)-60, 0):])
}

// framework is one of the script's functions, in one configuration.
type framework struct {
	name, function, setting string
}

func frameworks() []framework {
	return []framework{
		{"PyTorch", "pytorch", "PYTORCH_CUDA_ALLOC_CONF=backend:native"},
		{"PyTorch, expandable segments", "pytorch", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"},
		{"PyTorch, cudaMallocAsync", "pytorch", "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync"},
		{"PyTorch, CUDA graphs", "pytorch_graphs", "PYTORCH_CUDA_ALLOC_CONF=backend:native"},
		{"PyTorch, CUDA graphs with cudaMallocAsync", "pytorch_graphs", "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync"},
		{"JAX", "jax", "XLA_PYTHON_CLIENT_PREALLOCATE=false"},
		{"CuPy", "cupy", "CUPY_CACHE_IN_MEMORY=1"},
		{"Triton", "triton", "PYTORCH_CUDA_ALLOC_CONF=backend:native"},
	}
}

func (f framework) check(b *bench) (string, error) {
	script, err := b.script("frameworks.py", frameworksScript)
	if err != nil {
		return "", err
	}
	configured := func(cmd *exec.Cmd) *exec.Cmd {
		cmd.Env = append(cmd.Env, f.setting, "TRITON_CACHE_DIR="+b.host.Dir)
		return cmd
	}
	if _, err := b.steps(configured(b.bare(b.python, script, f.function, "0")), ok); err != nil {
		return "", cannotRunBare(err)
	}
	steps, err := b.steps(configured(b.limited(b.python, script, f.function, "6")), oom)
	if err != nil {
		return "", err
	}
	taken := steps[0].Number("bytes")
	if total := steps[0].Number("total"); taken > limit || taken < limit/4 || (total != 0 && total != limit) {
		return "", fmt.Errorf("under a limit of %d bytes it saw %d and took %d", limit, total, taken)
	}
	return "computes, and is refused after " + bytesize.Format(uint64(taken)) + " of 4 GiB", nil
}
