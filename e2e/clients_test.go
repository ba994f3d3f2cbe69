package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const clientShare = 4 * GiB

func needClients(t *testing.T) string {
	t.Helper()
	return needTool(t, "cuda-clients", "python=3.11", "cuda-version=12.9", "cuda-bindings=12.9.6", "numba=0.68.0",
		"pycuda=2025.1.1", "cuda-nvcc-impl", "cuda-nvrtc", "nvidia-ml-py", "gpustat")
}

// clientHost has two cards, and on the first a neighbour that its clients must not notice.
func clientHost(t *testing.T) host {
	t.Helper()
	h := startHost(t, "h100:2@13.2")
	h.runProbe("--memory", "20GiB").do("take=10GiB")
	return h
}

func (h host) client(command ...string) *exec.Cmd {
	return h.Prorata(append([]string{"run", "--memory", fmt.Sprint(clientShare/MiB, "MiB"), "--"}, command...)...)
}

// Each script in testdata/clients asserts for itself.
func TestClientsInPython(t *testing.T) {
	t.Parallel()
	const perThread = "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=1"
	old := needClients(t)
	newest := needTool(t, "cuda-bindings-13.2", "python=3.11", "cuda-version=13.2", "cuda-bindings=13.2.0")
	h := clientHost(t)
	for _, c := range []struct {
		name, tool, script string
		env                []string
	}{
		{"cuda-bindings 12.9", old, "cuda_bindings", nil},
		{"cuda-bindings 12.9 per thread", old, "cuda_bindings", []string{perThread}},
		{"cuda-bindings 13.2", newest, "cuda_bindings", nil},
		{"cuda-bindings 13.2 per thread", newest, "cuda_bindings", []string{perThread}},
		{"numba", old, "numba", []string{"CUDA_HOME=" + old}},
		{"pycuda", old, "pycuda", nil},
		{"nvidia-ml-py", old, "nvidia_ml_py", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := h.client(filepath.Join(c.tool, "bin/python"), "-B", "testdata/clients/use_"+c.script+".py", fmt.Sprint(clientShare))
			cmd.Env = append(cmd.Env, c.env...)
			succeed(t, cmd)
		})
	}
}

func TestClientGpustat(t *testing.T) {
	t.Parallel()
	tool := needClients(t)
	var answer struct{ GPUs []map[string]any }
	check(t, json.Unmarshal([]byte(succeed(t, clientHost(t).client(filepath.Join(tool, "bin/python"), "-m", "gpustat", "--json"))), &answer))
	equal(t, "the number of devices", len(answer.GPUs), 1)
	gpu := answer.GPUs[0]
	equal(t, "total, used and processes", fmt.Sprint(gpu["memory.total"], gpu["memory.used"], gpu["processes"]), fmt.Sprint(clientShare/MiB, " 0 []"))
}

func TestClientGoNVML(t *testing.T) {
	t.Parallel()
	h := clientHost(t)
	program := filepath.Join(h.Dir, "go-nvml")
	succeed(t, exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", program, "./testdata/clients/go-nvml"))
	equal(t, "totals and processes", succeed(t, h.client(program)), fmt.Sprintln(clientShare, clientShare, 0))
}

// The runtime stops at the driver's private tables, which the simulator lacks, but by then it has
// looked up everything that it will call.
func TestClientCudartFindsTheSameFunctions(t *testing.T) {
	t.Parallel()
	h := clientHost(t)
	program := filepath.Join(h.Dir, "watch")
	succeed(t, exec.Command("cc", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-rdynamic", "-o", program, "testdata/clients/watch_cudart.c", "-ldl"))
	library := regexp.MustCompile(`\t.*`)
	for _, release := range cudaReleases {
		t.Run(release, func(t *testing.T) {
			runtime := filepath.Join(needCUDA(t, release), "lib/libcudart.so")
			without := succeed(t, h.Prorata("sim", "run", h.Sim, "--", program, runtime))
			with := succeed(t, h.client(program, runtime))
			contains(t, without, "cuLaunchKernel@7000/2 gives 0/0 cuLaunchKernel_ptsz\t", "cudaGetDeviceCount gives 801\n")
			contains(t, with, "cuMemAlloc@3020/0 gives 0/0 cuMemAlloc_v2\t")
			if !regexp.MustCompile(`cuMemAlloc_v2\t.*/libcuda\.so\n`).MatchString(with) {
				t.Fatalf("cuMemAlloc is not the stub's:\n%s", with)
			}

			want, got := strings.Split(library.ReplaceAllString(without, ""), "\n"), strings.Split(library.ReplaceAllString(with, ""), "\n")
			if len(want) < 400 || !slices.Equal(got, want) {
				t.Errorf("of %d look-ups without the stub and %d with it, these differ: %q", len(want), len(got),
					slices.DeleteFunc(got, func(line string) bool { return slices.Contains(want, line) }))
			}
		})
	}
}
