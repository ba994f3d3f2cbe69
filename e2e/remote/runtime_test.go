package remote

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// compile builds a CUDA program with nvcc. Its code stays as uncompressed PTX, which the simulator can read.
func compile(t *testing.T, release, source string, flags ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	must.Succeed(t, exec.Command(filepath.Join(need.CUDACompiler(t, release), "bin/nvcc"), append(flags,
		"-std=c++20", "-arch=compute_75", "-Xfatbin", "-compress=false", "-o", program, source)...))
	return program
}

// gpu-check runs the same program on NVIDIA's runtime, to show that the rules are really those.
func TestRuntimeKeepsNVIDIAsRules(t *testing.T) {
	t.Parallel()
	const source = "../../tools/gpu-check/cuda/runtime.cu"
	cases := len(must.Matches(t, `(?m)^static void check_`, source))
	for release, streams := range map[string]string{need.CUDAReleases[0]: "legacy",
		need.CUDAReleases[1]: "per-thread"} {
		t.Run(release+" "+streams, func(t *testing.T) {
			t.Parallel()
			h := rig.StartHost(t, "h100:2")
			onBothGPUs := func(command ...string) *exec.Cmd {
				return h.Prorata(append([]string{"run", "--memory", "4GiB", "--devices", "2", "--"}, command...)...)
			}
			// The program's RPATH leads to NVIDIA's runtime, as a framework's does.
			program := compile(t, release, source, "-cudart=shared", "-default-stream="+streams,
				"-Xlinker=--disable-new-dtags,-rpath,"+need.CUDAToolkit(t, release).Runtime)
			remote := must.Run(t, remoterig.StartWorkerIn(h, onBothGPUs).Command(program))
			must.Equal(t, "the errors through a worker", remote.Stderr, "")
			must.Equal(t, "the cases that passed", strings.Count(remote.Stdout, "result=0"), cases)

			// The simulator's launch of a host function waits for it.
			local := onBothGPUs(program, "host_function_under_lock")
			local.Env = append(local.Env, "LD_PRELOAD="+
				filepath.Join(h.Tree.Remote(), "libcudart.so."+need.CUDAToolkit(t, release).Major))
			must.Equal(t, "the cases that passed locally", strings.Count(must.Succeed(t, local), "result=0"), cases-1)
		})
	}
}

func TestRuntimeSaysInOneLineWhatCannotWork(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1@13.2")
	w, release := remoterig.StartWorker(h), need.CUDAReleases[1]
	source := h.WriteFile("program.cu", `
		#include <cstdio>
		int main() {
			cudaTextureObject_t texture;
			for (int twice = 0; twice < 2; twice++) {
				cudaCreateTextureObject(&texture, nullptr, nullptr, nullptr);
				puts(cudaGetErrorName(cudaGetLastError()));
			}
		}`)
	shared := compile(t, release, source, "-cudart=shared", "-Xlinker=-rpath,"+need.CUDAToolkit(t, release).Runtime)
	for _, c := range []struct {
		command []string
		line    string
	}{
		{[]string{shared}, "cudaCreateTextureObject is not supported on a remote GPU"},
		{[]string{compile(t, release, source)}, "program has NVIDIA's CUDA runtime linked in statically"},
		{
			[]string{"env", "-u", "LD_PRELOAD", "sh", "-c", `LD_LIBRARY_PATH=$1:$LD_LIBRARY_PATH $0`, shared,
				need.CUDAToolkit(t, release).Runtime},
			"NVIDIA's libcudart.so.13 cannot run on a remote GPU",
		},
	} {
		result := must.Run(t, w.Command(c.command...))
		must.Equal(t, "the output", result.Stdout, "cudaErrorNotSupported\ncudaErrorNotSupported\n")
		must.Contain(t, result.Stderr, c.line)
		must.Equal(t, "the number of lines in "+result.Stderr, strings.Count(result.Stderr, "\n"), 1)
	}
}

func TestRuntimeNeedsADriverOfItsMajorVersion(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1@12.8")
	program := compile(t, need.CUDAReleases[1], h.WriteFile("program.cu", `
		#include <cstdio>
		int main() { puts(cudaGetErrorName(cudaFree(nullptr))); }`), "-cudart=shared")
	must.Equal(t, "the error", must.Succeed(t, remoterig.StartWorker(h).Command(program)),
		"cudaErrorInsufficientDriver\n")
}
