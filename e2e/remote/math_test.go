package remote

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// buildMathCases builds testdata/remote/math.c against NVIDIA's own headers.
func buildMathCases(t *testing.T, h rig.Host, release string) string {
	t.Helper()
	toolkit := need.CUDAToolkit(t, release)
	args := append(toolkit.IncludeFlags, "-Wno-deprecated-declarations",
		filepath.Join(h.Tree.Remote(), "libcudnn.so.9"))
	return remoterig.Build(h, "math", append(args, must.Glob(t, h.Tree.Remote(), "*.so."+toolkit.Major)...)...)
}

// Each case asserts for itself.
func TestStubRemoteMathCases(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w := remoterig.StartMathWorker(h)
	must.Contain(t, w.Log(), "the worker has cuBLAS 12.9.0, 13.1.0 and cuDNN 9.10.2\n")
	const deferred = "prorata: an earlier cublasSgemm_v2 failed on the worker with status 7 " +
		"(CUBLAS_STATUS_INVALID_VALUE), which this thread now gets as an unknown CUDA error\n"
	for _, release := range need.CUDAReleases {
		program := buildMathCases(t, h, release)
		for name, stderr := range map[string]string{
			"products": "", "scalars": "", "light": "", "convolution": "", "errors": deferred,
			"refusals": "prorata: cublasSaxpy_v2 is not supported on a remote GPU\n" +
				"prorata: a dot product whose result is in host memory is not supported on a remote GPU\n",
		} {
			must.Equal(t, "how "+name+" went", must.Run(t, w.Command(program, name)), must.Result{Stderr: stderr})
			w.AwaitClients(0)
		}
	}
}

func TestRemoteMathCallsDoNotWait(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w := remoterig.StartMathWorker(h, "--timeout", "10m")
	p := rig.StartProbe(t, w.Command(buildMathCases(t, h, need.CUDAReleases[0]), "one_way"))
	p.AwaitLine("arrived")
	process := w.AwaitClients(1)[0].WorkerPID
	stop(t, process)
	p.Send("")
	p.AwaitLine("issued")
	rig.Signal(t, process, syscall.SIGCONT)
	p.AwaitLine("arrived")
}

func TestWorkerSaysWhichMathLibraryItLacks(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	program, onlyNewer := buildMathCases(t, h, need.CUDAReleases[0]), t.TempDir()
	must.NoError(t, os.Symlink(filepath.Join(h.Tree.SimulatedToolkit(), "libcublas.so.13"),
		filepath.Join(onlyNewer, "libcublas.so.13")))
	for _, c := range []struct{ dir, atStart, toClient string }{
		{t.TempDir(), "has no cuBLAS and no cuDNN",
			"needs cuBLAS 12, and the worker cannot load it (libcublas.so.12: "},
		{onlyNewer, "has cuBLAS 13.1.0 and no cuDNN", "needs cuBLAS 12, and the worker has only version 13"},
	} {
		w := remoterig.StartWorker(h, "--library-path", c.dir)
		must.Contain(t, w.Log(), c.atStart, "--library-path")
		result := must.Fail(t, w.Command(program, "products"), c.toClient, "--library-path")
		must.Equal(t, "our lines in "+result.Stderr, strings.Count(result.Stderr, "prorata: "), 1)
		w.AwaitLog(c.toClient)
	}
}
