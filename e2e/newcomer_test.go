package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
