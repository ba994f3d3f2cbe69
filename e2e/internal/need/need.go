package need

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// CUDAReleases are the oldest and newest that between them have everything that we declare.
var CUDAReleases = []string{"12.9", "13.2"}

// CUDAHeaders returns the directory with NVIDIA's include and lib for a release.
func CUDAHeaders(t testing.TB, release string) string {
	t.Helper()
	tool := Tool(t, "cuda-headers-"+release, "cuda-version="+release, "cuda-cudart-dev", "cuda-driver-dev",
		"cuda-nvml-dev")
	return must.Glob(t, tool, "targets", "*")[0]
}

// CUDACompiler returns the directory of an installation with a release's nvcc, which needs g++ too.
func CUDACompiler(t testing.TB, release string) string {
	t.Helper()
	Program(t, "g++")
	return Tool(t, "nvcc-"+release, "cuda-version="+release, "cuda-nvcc-impl", "cuda-cudart-dev", "cuda-driver-dev")
}

// Toolkit has a release's headers for the runtime, cuBLAS and cuDNN, without the large libraries.
type Toolkit struct {
	// Major is the suffix of the libraries' names.
	Major string
	// IncludeFlags are for a C compiler.
	IncludeFlags []string
	// Runtime is the directory of the real libcudart, and Stubs has link stubs of cuBLAS.
	Runtime, Stubs string
}

// CUDAToolkit installs the headers of one of [CUDAReleases].
func CUDAToolkit(t testing.TB, release string) Toolkit {
	t.Helper()
	major, _, _ := strings.Cut(release, ".")
	cudnn := map[string]string{"12": "9.10", "13": "9.20"}[major]
	math := Tool(t, "math-headers-"+release, "--no-deps", "libcublas-dev="+release, "libcudnn-dev="+cudnn)
	runtime, blas := must.Glob(t, CUDACompiler(t, release), "targets", "*")[0], must.Glob(t, math, "targets", "*")[0]
	return Toolkit{
		Major: major,
		IncludeFlags: []string{"-isystem", runtime + "/include", "-isystem", blas + "/include", "-isystem",
			math + "/include"},
		Runtime: runtime + "/lib",
		Stubs:   blas + "/lib/stubs",
	}
}

// Frameworks returns the directory of an installation with PyTorch and llama.cpp for CUDA 12.9. It takes 10 GB.
func Frameworks(t testing.TB) string {
	t.Helper()
	return Tool(t, "frameworks", "pytorch=2.10.0=cuda129*", "llama.cpp=7880=cuda129*", "numpy")
}

// CUDAClients returns the directory of a Python installation with Numba, PyCUDA and NVIDIA's bindings.
func CUDAClients(t *testing.T) string {
	t.Helper()
	return Tool(t, "cuda-clients", "python=3.11", "cuda-version=12.9", "cuda-bindings=12.9.6", "numba=0.68.0",
		"pycuda=2025.1.1", "cuda-nvcc-impl", "cuda-nvrtc", "nvidia-ml-py", "gpustat")
}

// GoTool returns the directory under .tools that holds some Go programs, which are built on first use.
func GoTool(t testing.TB, name, cgo string, args ...string) string {
	t.Helper()
	cmd := exec.Command("../../scripts/go-tool", append([]string{name}, args...)...)
	cmd.Env = testbed.Environ("CGO_ENABLED=" + cgo)
	result := must.Run(t, cmd)
	if result.Stdout == "" {
		Skip(t, fmt.Sprint("to build ", args, "\n", result.Stderr))
	}
	return strings.TrimSpace(result.Stdout)
}

// Nomad returns the path of the nomad binary.
func Nomad(t testing.TB) string {
	t.Helper()
	return Tool(t, "nomad", "nomad=1.11.3") + "/bin/nomad"
}

// Skip skips a test for want of something from outside, which CI must always have.
func Skip(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("this test needs " + what)
	}
	t.Skip("this test needs " + what)
}

// Root skips a test that does not run as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "root")
	}
}

// The Makefile sets these variables.
const (
	// buildVariable names the build under test.
	buildVariable = "PRORATA_TEST_BUILD"
	// raceVariable is not empty if the build has daemons with the race detector, and the tests are to run those.
	raceVariable = "PRORATA_TEST_RACE"
)

// Main is the TestMain of every e2e package. Without a build to test it fails, because `go test ./...` prints
// nothing about skipped tests and would look like a full run. With -short it runs nothing.
func Main(m *testing.M) {
	flag.Parse()
	listing := flag.Lookup("test.list").Value.String() != ""
	switch {
	case listing:
	case testing.Short():
		fmt.Println("skipping the e2e tests in short mode")
		return
	case os.Getenv(buildVariable) == "":
		fmt.Printf("the e2e tests did not run: %s is not set.\n", buildVariable)
		fmt.Println("Run them with `make test-e2e`, or leave them out with `make test-unit` or `go test -short`.")
		os.Exit(1)
	}
	m.Run()
}

// MainWithoutRace is [Main] for a package whose tests all run the daemons as they are shipped.
func MainWithoutRace(m *testing.M) {
	_ = os.Unsetenv(raceVariable) // it does not fail on Linux
	Main(m)
}

// Race reports whether daemons are to run under the race detector.
func Race() bool { return os.Getenv(raceVariable) != "" }

// Build returns the build under test.
func Build() install.Tree { return install.Tree(os.Getenv(buildVariable)) }

// Tool returns the directory under .tools that holds some packages of conda-forge, which are
// installed on first use.
func Tool(t testing.TB, name string, packages ...string) string {
	t.Helper()
	result := must.Run(t, exec.Command("../../scripts/tool", append([]string{name}, packages...)...))
	if result.Stdout == "" {
		Skip(t, fmt.Sprint("micromamba, to install ", packages, "\n", result.Stderr))
	}
	return strings.TrimSpace(result.Stdout)
}

// Program returns the path of an installed program.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Skip(t, name)
	}
	return path
}
