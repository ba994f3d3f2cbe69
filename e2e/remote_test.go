package e2e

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
)

const everyExercise = "copies\nvolumes\nfills\npinned\nlaunches\nloading\ngraphs\nthreads\n"

// Its name, like the next one's, has `make test` run it under the sanitizers too.
func TestStubRemoteGivesTheSameResultsAsALocalCard(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	exercise := h.library("cuda-exercise")
	equal(t, "what passed locally", succeed(t, h.client(exercise)), everyExercise)
	result := run(t, h.startWorker().client(exercise))
	equal(t, "how it went remotely", result, outcome{stdout: everyExercise})
}

// Each case in testdata/remote/cases.c asserts for itself.
func TestStubRemoteCases(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	w, program := h.startWorker("--host-memory", "64MiB"), h.remoteCases()
	for name, complaints := range map[string]string{
		"errors": "", "handles": "", "independence": "", "fork": "", "signals": "", "nvml": "",
		"refusals": "prorata: cuMemAllocManaged is not supported on a remote GPU\n",
	} {
		equal(t, "how "+name+" went", run(t, w.client(program, name)), outcome{stderr: complaints})
		w.awaitClients(0)
	}
}

func TestRemoteLaunchesCopiesAndConstantsDoNotWait(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	w := h.startWorker("--timeout", "10m")
	p := startProbe(t, w.client(h.remoteCases(), "one_way"))
	p.awaitLine("arrived")
	process := w.awaitClients(1)[0].WorkerPID
	stop(t, process)
	p.send("")
	p.awaitLine("issued")
	signal(t, process, syscall.SIGCONT)
	p.awaitLine("arrived")
}

func TestRemoteSendsABatchThatNothingFollows(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	p := startProbe(t, h.startWorker().client(h.remoteCases(), "unprompted"))
	for _, grown := range []uint64{GiB, 2 * GiB} {
		eventually(t, func() error {
			if held := h.held(); held < grown {
				return fmt.Errorf("the card holds %d bytes, so the kernel has not run", held)
			}
			return nil
		})
		p.send("")
	}
}

func TestRemoteClientsShareTheWorkersMemoryLimit(t *testing.T) {
	t.Parallel()
	w := startHost(t, "h100:2").startWorker()
	first, second := w.probe(), w.probe()
	equal(t, "the number of devices", first.do("devices").Number("count"), 1)
	equal(t, "total memory", first.do("info").Number("total"), clientShare)
	first.do("take=2GiB")
	second.refused("take=2GiB")
	first.do("free")
	second.do("take=2GiB")
	equal(t, "NVML's total", second.do("nvml=0").Number("total_v2"), clientShare)
}

func TestRemoteLoadsRealImages(t *testing.T) {
	t.Parallel()
	tool, h := needClients(t), startHost(t, "h100:1")
	source := filepath.Join(h.Dir, "total.cu")
	check(t, os.WriteFile(source, []byte(`
		struct three { unsigned words[3]; };
		__device__ unsigned large[1 << 20];
		extern "C" __global__ void total(unsigned *out, unsigned char a, unsigned long long b, unsigned short c, three d) {
			__shared__ unsigned scratch[4096];
			scratch[threadIdx.x] = large[threadIdx.x] + a + b + (b >> 32) + c + d.words[0] + d.words[1] + d.words[2];
			__syncthreads();
			*out = scratch[0];
		}`), 0o644))
	ptx := filepath.Join(h.Dir, "total.ptx")
	succeed(t, exec.Command(filepath.Join(tool, "bin/python"), "-c", `
import sys
from numba.cuda.cudadrv import nvrtc
open(sys.argv[2], "w").write(nvrtc.compile(open(sys.argv[1]).read(), "total.cu", (9, 0))[0])`, source, ptx))
	cubin, relocatable, fatbin := ptx[:len(ptx)-3]+"cubin", ptx[:len(ptx)-3]+"o", ptx[:len(ptx)-3]+"fatbin"
	succeed(t, exec.Command(filepath.Join(tool, "bin/ptxas"), "-arch=sm_90", "-o", cubin, ptx))
	succeed(t, exec.Command(filepath.Join(tool, "bin/ptxas"), "-arch=sm_90", "-c", "-o", relocatable, ptx))
	succeed(t, exec.Command(filepath.Join(tool, "bin/fatbinary"), "--create="+fatbin, "-64",
		"--image3=kind=ptx,sm=90,file="+ptx, "--image3=kind=elf,sm=90,file="+cubin))
	images := []string{ptx, cubin, relocatable, fatbin}
	equal(t, "the images that ran", succeed(t, h.startWorker().client(append([]string{h.library("cuda-exercise")}, images...)...)),
		strings.Join(images, "\n")+"\n")

	// The simulator never compiles the exercises' own kernels, which gpu-check gives to real cards.
	var text string
	for _, match := range matchesIn(t, `(?m)^    (".*");?$`, "../tools/cuda-exercise/exercise.h") {
		line, err := strconv.Unquote(match[1])
		check(t, err)
		text += line
	}
	contains(t, text, ".entry total")
	check(t, os.WriteFile(ptx, []byte(text), 0o644))
	succeed(t, exec.Command(filepath.Join(tool, "bin/ptxas"), "-arch=sm_90", "-o", cubin, ptx))
}

func TestRemoteClientsInPythonFromAnotherNetwork(t *testing.T) {
	t.Parallel()
	const perThread = "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=1"
	old := needClients(t)
	newest := needTool(t, "cuda-bindings-13.2", "python=3.11", "cuda-version=13.2", "cuda-bindings=13.2.0")
	w, near := clientHost(t).startDistantWorker()
	python := func(t *testing.T, tool string, args ...string) *exec.Cmd {
		w.awaitClients(0)
		return near.enter(t, w.client(append([]string{filepath.Join(tool, "bin/python"), "-B"}, args...)...))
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
			cmd := python(t, c.tool, "testdata/clients/use_"+c.script+".py", fmt.Sprint(clientShare))
			cmd.Env = append(cmd.Env, c.env...)
			succeed(t, cmd)
		})
	}
	t.Run("gpustat", func(t *testing.T) {
		var answer struct{ GPUs []map[string]any }
		check(t, json.Unmarshal([]byte(succeed(t, python(t, old, "-m", "gpustat", "--json"))), &answer))
		equal(t, "the number of devices", len(answer.GPUs), 1)
		equal(t, "name and memory", fmt.Sprint(answer.GPUs[0]["name"], answer.GPUs[0]["memory.total"]), fmt.Sprint("NVIDIA H100 80GB HBM3", clientShare/MiB))
	})
}

func TestRemoteTellsTheCUDARuntimeInOneLine(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1@13.2")
	w, program := h.startWorker(), filepath.Join(h.Dir, "watch")
	succeed(t, exec.Command("cc", "-D_GNU_SOURCE", "-rdynamic", "-o", program, "testdata/clients/watch_cudart.c", "-ldl"))
	for _, release := range cudaReleases {
		result := run(t, w.client(program, filepath.Join(needCUDA(t, release), "lib/libcudart.so")))
		contains(t, result.stdout, "cudaGetDeviceCount gives 801\n")
		contains(t, result.stderr, "libcudart", "PyTorch", "cannot run on a remote GPU")
		equal(t, "the number of lines in "+result.stderr, strings.Count(result.stderr, "\n"), 1)
	}
}

// A slow machine only makes the clients' share smaller.
func TestRemoteClientsShareTheWorkersComputeLimit(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	program := h.remoteCases()
	w := h.startWorkerIn(func(command ...string) *exec.Cmd {
		return h.Prorata(append([]string{"run", "--shares", "10", "--compute-limit", "20", "--"}, command...)...)
	})
	start := time.Now()
	first, second := startProbe(t, w.client(program, "busy")), startProbe(t, w.client(program, "busy"))
	first.finish()
	second.finish()
	elapsed := time.Since(start)
	truth, err := h.simulator().Truth()
	check(t, err)
	busy := truth[0].TotalBusy
	t.Logf("the card was busy for %v of %v", busy, elapsed)
	if busy < time.Second || busy > elapsed/4 {
		t.Error("want at least a second, and about a fifth")
	}
}
