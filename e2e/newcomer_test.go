package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// demo returns the demo's command, and a function that fails if it has left anything behind.
func (h host) demo(nomadPath string) (cmd *exec.Cmd, tidy func()) {
	cmd = exec.Command(h.Tree.Program("demo"), "-nomad", nomadPath)
	// With an empty driver root it takes the simulator, also on a machine that has a GPU.
	cmd.Env = testbed.Environ("TMPDIR="+h.Dir, "NVIDIA_DRIVER_ROOT="+h.Dir)
	return cmd, func() {
		left, err := os.ReadDir(h.Dir)
		check(h.t, err)
		equal(h.t, "files left", len(left), 0)
		environments, err := filepath.Glob("/proc/[0-9]*/environ")
		check(h.t, err)
		eventually(h.t, func() error {
			for _, path := range environments {
				if text, _ := os.ReadFile(path); strings.Contains(string(text), h.Dir) {
					return errors.New("a process is left: " + path)
				}
			}
			return nil
		})
	}
}

func TestTheDemo(t *testing.T) {
	t.Parallel()
	story := []string{"simulated H100", "greedy     has 25 shares, sees 19.79 GiB", "CUDA_ERROR_OUT_OF_MEMORY", "0 of 100"}
	t.Run("with Nomad", func(t *testing.T) {
		needRoot(t)
		cmd, tidy := newHost(t, "").demo(needNomad(t))
		contains(t, succeed(t, cmd), append(story, "nomad default/greedy/main")...)
		tidy()
	})
	t.Run("without Nomad", func(t *testing.T) {
		cmd, tidy := newHost(t, "").demo("")
		contains(t, succeed(t, cmd), append(story, "put nomad on PATH")...)
		tidy()
	})
	t.Run("interrupted", func(t *testing.T) {
		needRoot(t)
		cmd, tidy := newHost(t, "").demo(needNomad(t))
		stdout, err := cmd.StdoutPipe()
		check(t, err)
		check(t, cmd.Start())
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if strings.Contains(lines.Text(), "has 50 shares") {
				check(t, cmd.Process.Signal(syscall.SIGINT))
			}
		}
		equal(t, "how it ended", fmt.Sprint(cmd.Wait()), "exit status 1")
		tidy()
	})
}

// maker runs make on the build under test, which it takes as up to date.
func maker(t *testing.T, args ...string) {
	t.Helper()
	args = append([]string{"-C", "..", "-o", "build", "-o", "dev-programs", "BUILD=" + needPath(t, "PRORATA_TEST_BUILD")}, args...)
	succeed(t, exec.Command(needProgram(t, "make"), args...))
}

func TestAnInstalledTreeWorksAnywhere(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1")
	h.Tree = install.Tree(filepath.Join(h.Dir, "prefix"))
	maker(t, "install", "PREFIX="+string(h.Tree))
	h.start().runProbe("--shares", "25").hasExactly(25*h100Share - contextBytes)

	// The programs find their libraries through a link, as from a folder on PATH.
	link := filepath.Join(h.Dir, "prorata")
	check(t, os.Symlink(h.Tree.Program("prorata"), link))
	contains(t, succeed(t, exec.Command(link, "sim", "run", "t4:1", "--", "nvidia-smi")), "15360")
}

func TestTheGPUCheckBundlePassesOnTheSimulator(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	bundle := filepath.Join(h.Dir, "bundle.tar.gz")
	maker(t, bundle, "BUNDLE="+bundle)
	succeed(t, exec.Command("tar", "-C", h.Dir, "-xzf", bundle))
	h.Tree = install.Tree(filepath.Join(h.Dir, "gpu-check"))
	size, _, _ := strings.Cut(succeed(t, exec.Command("du", "-sb", string(h.Tree))), "\t")
	if bytes, err := strconv.Atoi(size); err != nil || bytes > 40e6 {
		t.Fatalf("the bundle unpacks to %s bytes", size)
	}

	gpuCheck := func(flags ...string) *exec.Cmd {
		return h.Prorata(append([]string{"sim", "run", "h100:2", "--", h.Tree.Program("gpu-check")}, flags...)...)
	}
	contains(t, succeed(t, gpuCheck("-skip", "^compute")), " 0 failed", "pass    nvidia-smi")
	// So short a span has a wide tolerance.
	contains(t, succeed(t, gpuCheck("-only", "compute cap, every way", "-span", "1s")), "1 passed")

	// The checks can fail: here the stub is a library that does nothing.
	succeed(t, exec.Command("cp", "-f", filepath.Join(h.Tree.Simulator(), "libnvidia-ml.so.1"), h.Tree.Stub()))
	result := fail(t, gpuCheck("-only", "limit by link"), "some checks failed")
	contains(t, result.stdout, "FAIL    limit by link")
}
