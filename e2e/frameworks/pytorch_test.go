//go:build frameworks

package frameworks

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/cabi"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestPyTorchComputesAndTrains(t *testing.T) {
	onEachRoute(t, func(t *testing.T, _ rig.Host, launch launcher) {
		succeed(t, launch(remoterig.PyTorchCase(t,
			"copies", "products", "fused_gelu", "training", "attention", "nvrtc", "data_loader")...))
	})
}

func TestPyTorchWithEachAllocator(t *testing.T) {
	onEachRoute(t, func(t *testing.T, h rig.Host, launch launcher) {
		for _, allocator := range []string{"backend:native", "expandable_segments:True", "backend:cudaMallocAsync"} {
			cmd := launch(remoterig.PyTorchCase(t, "copies", "graphs", "out_of_memory")...)
			cmd.Env = append(cmd.Env, "PYTORCH_CUDA_ALLOC_CONF="+allocator)
			must.Contain(t, succeed(t, cmd).Stdout, "OutOfMemoryError after 13 blocks of 256 MiB in 4096 MiB\n")
			must.Eventually(t, func() error {
				if held := h.Held(); held != 0 {
					return fmt.Errorf("the GPU still holds %d bytes", held)
				}
				return nil
			})
		}
	})
}

// A slow machine only makes the share smaller.
func TestPyTorchKeepsToAComputeLimit(t *testing.T) {
	onEachRoute(t, func(t *testing.T, h rig.Host, launch launcher) {
		p := rig.StartProbe(t, launch(remoterig.PyTorchCase(t, "busy")...))
		p.AwaitLine("ready")
		start := time.Now()
		p.Send("")
		p.AwaitLine("done")
		elapsed := time.Since(start)
		truth, err := h.Simulator().Devices()
		must.NoError(t, err)
		if busy := truth[0].TotalBusy; busy < time.Second || busy > elapsed/4 {
			t.Errorf("the GPU was busy for %v of %v; want at least a second, and about a fifth", busy, elapsed)
		}
	}, "--compute-limit", "20")
}

// Each step reads its loss, and that is its only round trip.
func TestAWarmStepWaitsOnlyForItsResult(t *testing.T) {
	t.Parallel()
	w := remoterig.StartMathWorker(rig.StartHost(t, "h100:1"))
	meter := remoterig.NewMeter(t, w.Address)
	p := rig.StartProbe(t, w.At(meter.Address, w.Token).Command(remoterig.PyTorchCase(t, "steps")...))
	for _, model := range []string{"transformer fp32", "transformer bf16", "cnn fp32", "cnn bf16"} {
		p.Do("%s 3 0", model)
		meter.Take()
		p.Do("%s 10 0", model)
		must.Equal(t, "the round trips in 10 steps of the "+model, meter.Take().RoundTrips, 10)
	}
}

func TestPyTorchGetsAnExceptionWhenItsWorkerIsLost(t *testing.T) {
	t.Parallel()
	for allocator, signal := range map[string]syscall.Signal{
		"backend:native": syscall.SIGSTOP, "expandable_segments:True": syscall.SIGKILL,
		"backend:cudaMallocAsync": syscall.SIGKILL,
	} {
		t.Run(fmt.Sprint(allocator, " ", signal), func(t *testing.T) {
			t.Parallel()
			w := remoterig.StartMathWorker(rig.StartHost(t, "h100:1"), "--timeout", "4s")
			cmd := w.Command(remoterig.PyTorchCase(t, "lost")...)
			cmd.Env = append(cmd.Env, "PYTORCH_CUDA_ALLOC_CONF="+allocator)
			p := rig.StartProbe(t, cmd)
			p.AwaitLine("running")
			for _, client := range w.AwaitClients(2) { // the other is NVML
				if client.Library == "cuda" {
					rig.Signal(t, client.WorkerPID, signal)
				}
			}
			p.AwaitLine("every thread got an exception, and no wrong result")
			p.Finish()
			must.Equal(t, "our lines in "+p.Stderr(), strings.Count(p.Stderr(), "prorata: "), 1)
			must.Contain(t, p.Stderr(), "prorata: lost the connection to the worker")
		})
	}
}

func TestPyTorchIsToldInOneLineWhatIsNotSupported(t *testing.T) {
	t.Parallel()
	w := remoterig.StartMathWorker(rig.StartHost(t, "h100:1"))
	result := must.Run(t, w.Command(remoterig.PyTorchCase(t, "unsupported", "rnn")...))
	must.Equal(t, "the exit status, with "+result.Stderr, result.Code, 0)
	libraries := []string{"cuFFT", "cuSPARSE", "cuSOLVER", "NCCL", "cuDNN's RNN API (LSTM, GRU)"}
	for _, library := range libraries {
		must.Contain(t, result.Stderr, "prorata: "+library+" is not supported on a remote GPU")
	}
	must.Equal(t, "our lines in "+result.Stderr, strings.Count(result.Stderr, "prorata: "), len(libraries))
}

// NVIDIA ships no link stub of cuDNN, so only here is there a library to compare with.
func TestOurCuDNNExportsEverything(t *testing.T) {
	t.Parallel()
	names := func(dir string) string {
		return fmt.Sprint(slices.Sorted(maps.Keys(cabi.DriverExports(t, filepath.Join(dir, "libcudnn.so.9")))))
	}
	must.Equal(t, "the functions", names(need.Build().Remote()), names(filepath.Join(need.Frameworks(t), "lib")))
}
