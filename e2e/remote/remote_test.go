package remote

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

const everyExercise = "copies\nvolumes\nfills\npinned\nlaunches\nloading\ngraphs\nthreads\n"

// Its name, like the next one's, has `make test` run it under the sanitizers too.
func TestStubRemoteGivesTheSameResultsAsALocalGPU(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	exercise := remoterig.Library(h, "cuda-exercise")
	must.Equal(t, "what passed locally", must.Succeed(t, h.ClientCommand(exercise)), everyExercise)
	result := must.Run(t, remoterig.StartWorker(h).Command(exercise))
	must.Equal(t, "how it went remotely", result, must.Result{Stdout: everyExercise})
}

// Each case in testdata/remote/cases.c asserts for itself.
func TestStubRemoteCases(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w, program := remoterig.StartWorker(h, "--host-memory", "64MiB"), remoterig.BuildCases(h)
	for name, stderr := range map[string]string{
		"errors": "", "handles": "", "independence": "", "fork": "", "signals": "", "nvml": "",
		"refusals": "prorata: cannot pin 41943040 more bytes, because the worker keeps a copy of pinned memory; " +
			"pin less, or raise its --host-memory\n" +
			"prorata: cuMemAllocManaged is not supported on a remote GPU\n",
	} {
		must.Equal(t, "how "+name+" went", must.Run(t, w.Command(program, name)), must.Result{Stderr: stderr})
		w.AwaitClients(0)
	}
}

func TestRemoteLaunchesCopiesAndConstantsDoNotWait(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w := remoterig.StartWorker(h, "--timeout", "10m")
	p := rig.StartProbe(t, w.Command(remoterig.BuildCases(h), "one_way"))
	p.AwaitLine("arrived")
	process := w.AwaitClients(1)[0].WorkerPID
	stop(t, process)
	p.Send("")
	p.AwaitLine("issued")
	rig.Signal(t, process, syscall.SIGCONT)
	p.AwaitLine("arrived")
}

func TestRemoteSendsABatchThatNothingFollows(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	p := rig.StartProbe(t, remoterig.StartWorker(h).Command(remoterig.BuildCases(h), "unprompted"))
	for _, grown := range []uint64{rig.GiB, 2 * rig.GiB} {
		must.Eventually(t, func() error {
			if held := h.Held(); held < grown {
				return fmt.Errorf("the GPU holds %d bytes, so the kernel has not run", held)
			}
			return nil
		})
		p.Send("")
	}
}

func TestRemoteClientsShareTheWorkersMemoryLimit(t *testing.T) {
	t.Parallel()
	w := remoterig.StartWorker(rig.StartHost(t, "h100:2"))
	first, second := w.Probe(), w.Probe()
	must.Equal(t, "the number of devices", first.Do("devices").Number("count"), 1)
	must.Equal(t, "total memory", first.Do("info").Number("total"), rig.ClientShare)
	first.Do("take=2GiB")
	second.OutOfMemory("take=2GiB")
	first.Do("free")
	second.Do("take=2GiB")
	must.Equal(t, "NVML's total", second.Do("nvml=0").Number("total_v2"), rig.ClientShare)
}

func TestRemoteLoadsRealImages(t *testing.T) {
	t.Parallel()
	tool, h := need.CUDAClients(t), rig.StartHost(t, "h100:1")
	source := filepath.Join(h.Dir, "total.cu")
	must.NoError(t, os.WriteFile(source, []byte(`
		struct three { unsigned words[3]; };
		__device__ unsigned large[1 << 20];
		extern "C" __global__ void total(unsigned *out, unsigned char a, unsigned long long b,
				unsigned short c, three d) {
			__shared__ unsigned scratch[4096];
			scratch[threadIdx.x] = large[threadIdx.x] + a + b + (b >> 32) + c + d.words[0] + d.words[1] + d.words[2];
			__syncthreads();
			*out = scratch[0];
		}`), 0o644))
	ptx := filepath.Join(h.Dir, "total.ptx")
	must.Succeed(t, exec.Command(filepath.Join(tool, "bin/python"), "-c", `
import sys
from numba.cuda.cudadrv import nvrtc
open(sys.argv[2], "w").write(nvrtc.compile(open(sys.argv[1]).read(), "total.cu", (9, 0))[0])`, source, ptx))
	cubin, relocatable, fatbin := ptx[:len(ptx)-3]+"cubin", ptx[:len(ptx)-3]+"o", ptx[:len(ptx)-3]+"fatbin"
	must.Succeed(t, exec.Command(filepath.Join(tool, "bin/ptxas"), "-arch=sm_90", "-o", cubin, ptx))
	must.Succeed(t, exec.Command(filepath.Join(tool, "bin/ptxas"), "-arch=sm_90", "-c", "-o", relocatable, ptx))
	must.Succeed(t, exec.Command(filepath.Join(tool, "bin/fatbinary"), "--create="+fatbin, "-64",
		"--image3=kind=ptx,sm=90,file="+ptx, "--image3=kind=elf,sm=90,file="+cubin))
	images := []string{ptx, cubin, relocatable, fatbin}
	must.Equal(t, "the images that ran", must.Succeed(t,
		remoterig.StartWorker(h).Command(append([]string{remoterig.Library(h, "cuda-exercise")}, images...)...)),
		strings.Join(images, "\n")+"\n")

	// The simulator never compiles the exercises' own kernels, which gpu-check gives to real GPUs.
	var text string
	for _, match := range must.Matches(t, `(?m)^    (".*");?$`, "../../tools/cuda-exercise/exercise.h") {
		line, err := strconv.Unquote(match[1])
		must.NoError(t, err)
		text += line
	}
	must.Contain(t, text, ".entry total")
	must.NoError(t, os.WriteFile(ptx, []byte(text), 0o644))
	must.Succeed(t, exec.Command(filepath.Join(tool, "bin/ptxas"), "-arch=sm_90", "-o", cubin, ptx))
}

func TestRemoteClientsInPythonFromAnotherNetwork(t *testing.T) {
	t.Parallel()
	const perThread = "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=1"
	old := need.CUDAClients(t)
	newest := need.Tool(t, "cuda-bindings-13.2", "python=3.11", "cuda-version=13.2", "cuda-bindings=13.2.0")
	w, near := remoterig.StartInOtherNetwork(rig.ClientHost(t))
	python := func(t *testing.T, tool string, args ...string) *exec.Cmd {
		w.AwaitClients(0)
		return near.Enter(t, w.Command(append([]string{filepath.Join(tool, "bin/python"), "-B"}, args...)...))
	}
	for _, c := range []struct {
		name, tool, script string
		env                []string
	}{
		{"cuda-bindings 12.9", old, "cuda_bindings", nil},
		{"cuda-bindings 13.2 per thread", newest, "cuda_bindings", []string{perThread}},
		{"numba", old, "numba", []string{"CUDA_HOME=" + old}},
		{"pycuda", old, "pycuda", nil},
		{"streams and pinned memory", old, "streams", []string{"CUDA_HOME=" + old}},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := python(t, c.tool, "../testdata/clients/use_"+c.script+".py", fmt.Sprint(rig.ClientShare))
			cmd.Env = append(cmd.Env, c.env...)
			must.Succeed(t, cmd)
		})
	}
	t.Run("gpustat", func(t *testing.T) {
		var answer struct{ GPUs []map[string]any }
		must.NoError(t, json.Unmarshal([]byte(must.Succeed(t, python(t, old, "-m", "gpustat", "--json"))), &answer))
		must.Equal(t, "the number of devices", len(answer.GPUs), 1)
		must.Equal(t, "name and memory", fmt.Sprint(answer.GPUs[0]["name"], answer.GPUs[0]["memory.total"]),
			fmt.Sprint("NVIDIA H100 80GB HBM3", rig.ClientShare/rig.MiB))
	})
}

// A slow machine only makes the clients' share smaller.
func TestRemoteClientsShareTheWorkersComputeLimit(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	program := remoterig.BuildCases(h)
	w := remoterig.StartWorkerIn(h, func(command ...string) *exec.Cmd {
		return h.Prorata(append([]string{"run", "--shares", "10", "--compute-limit", "20", "--"}, command...)...)
	})
	start := time.Now()
	first, second := rig.StartProbe(t, w.Command(program, "busy")), rig.StartProbe(t, w.Command(program, "busy"))
	first.Finish()
	second.Finish()
	elapsed := time.Since(start)
	truth, err := h.Simulator().Devices()
	must.NoError(t, err)
	busy := truth[0].TotalBusy
	t.Logf("the GPU was busy for %v of %v", busy, elapsed)
	if busy < time.Second || busy > elapsed/4 {
		t.Error("want at least a second, and about a fifth")
	}
}
