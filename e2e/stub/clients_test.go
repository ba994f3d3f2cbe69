package stub

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// Each script in testdata/clients asserts for itself.
func TestClientsInPython(t *testing.T) {
	t.Parallel()
	const perThread = "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=1"
	old := need.CUDAClients(t)
	newest := need.Tool(t, "cuda-bindings-13.2", "python=3.11", "cuda-version=13.2", "cuda-bindings=13.2.0")
	h := rig.ClientHost(t)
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
			cmd := h.ClientCommand(filepath.Join(c.tool, "bin/python"), "-B", "../testdata/clients/use_"+c.script+".py",
				fmt.Sprint(rig.ClientShare))
			cmd.Env = append(cmd.Env, c.env...)
			must.Succeed(t, cmd)
		})
	}
}

func TestClientGpustat(t *testing.T) {
	t.Parallel()
	tool := need.CUDAClients(t)
	var answer struct{ GPUs []map[string]any }
	must.NoError(t, json.Unmarshal([]byte(must.Succeed(t,
		rig.ClientHost(t).ClientCommand(filepath.Join(tool, "bin/python"), "-m", "gpustat", "--json"))), &answer))
	must.Equal(t, "the number of devices", len(answer.GPUs), 1)
	gpu := answer.GPUs[0]
	must.Equal(t, "total, used and processes", fmt.Sprint(gpu["memory.total"], gpu["memory.used"], gpu["processes"]),
		fmt.Sprint(rig.ClientShare/rig.MiB, " 0 []"))
}

func TestClientGoNVML(t *testing.T) {
	t.Parallel()
	h := rig.ClientHost(t)
	program := filepath.Join(h.Dir, "go-nvml")
	must.Succeed(t, exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", program,
		"../testdata/clients/go-nvml"))
	must.Equal(t, "totals and processes", must.Succeed(t, h.ClientCommand(program)),
		fmt.Sprintln(rig.ClientShare, rig.ClientShare, 0))
}

// The runtime stops at the driver's private tables, which the simulator lacks, but by then it has
// looked up everything that it will call.
func TestClientCudartFindsTheSameFunctions(t *testing.T) {
	t.Parallel()
	h := rig.ClientHost(t)
	program := filepath.Join(h.Dir, "watch")
	must.Succeed(t, exec.Command("cc", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-rdynamic", "-o", program,
		"../testdata/clients/watch_cudart.c", "-ldl"))
	library := regexp.MustCompile(`\t.*`)
	for _, release := range need.CUDAReleases {
		t.Run(release, func(t *testing.T) {
			runtime := filepath.Join(need.CUDAHeaders(t, release), "lib/libcudart.so")
			without := must.Succeed(t, h.Prorata("sim", "run", h.Sim, "--", program, runtime))
			with := must.Succeed(t, h.ClientCommand(program, runtime))
			must.Contain(t, without, "cuLaunchKernel@7000/2 gives 0/0 cuLaunchKernel_ptsz\t",
				"cudaGetDeviceCount gives 801\n")
			must.Contain(t, with, "cuMemAlloc@3020/0 gives 0/0 cuMemAlloc_v2\t")
			if !regexp.MustCompile(`cuMemAlloc_v2\t.*/libcuda\.so\n`).MatchString(with) {
				t.Fatalf("cuMemAlloc is not the stub's:\n%s", with)
			}

			want := strings.Split(library.ReplaceAllString(without, ""), "\n")
			got := strings.Split(library.ReplaceAllString(with, ""), "\n")
			if len(want) < 400 || !slices.Equal(got, want) {
				t.Errorf("of %d look-ups without the stub and %d with it, these differ: %q", len(want), len(got),
					slices.DeleteFunc(got, func(line string) bool { return slices.Contains(want, line) }))
			}
		})
	}
}
