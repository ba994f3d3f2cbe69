package install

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

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// startDemo returns the demo's command, and a function that fails if it has left anything behind.
func startDemo(h rig.Host, nomadPath string) (cmd *exec.Cmd, tidy func()) {
	cmd = exec.Command(h.Tree.Program("demo"), "-nomad", nomadPath)
	// With an empty driver root it takes the simulator, also on a machine that has a GPU.
	cmd.Env = testbed.Environ("TMPDIR="+h.Dir, "NVIDIA_DRIVER_ROOT="+h.Dir)
	return cmd, func() {
		left, err := os.ReadDir(h.Dir)
		must.NoError(h.T, err)
		must.Equal(h.T, "files left", len(left), 0)
		environments, err := filepath.Glob("/proc/[0-9]*/environ")
		must.NoError(h.T, err)
		must.Eventually(h.T, func() error {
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
	expected := []string{
		"simulated H100", "greedy     has 25 shares, sees 19.79 GiB", "CUDA_ERROR_OUT_OF_MEMORY", "0 of 100",
		"is swapped in, and runs its cell", "swapped-out", "All 5 notebooks read back every byte",
	}
	t.Run("with Nomad", func(t *testing.T) {
		need.Root(t)
		cmd, tidy := startDemo(rig.NewHost(t, ""), need.Nomad(t))
		must.Contain(t, must.Succeed(t, cmd), append(expected, "nomad default/greedy/main")...)
		tidy()
	})
	t.Run("without Nomad", func(t *testing.T) {
		cmd, tidy := startDemo(rig.NewHost(t, ""), "")
		must.Contain(t, must.Succeed(t, cmd), append(expected, "put nomad on PATH")...)
		tidy()
	})
	t.Run("interrupted", func(t *testing.T) {
		need.Root(t)
		cmd, tidy := startDemo(rig.NewHost(t, ""), need.Nomad(t))
		stdout, err := cmd.StdoutPipe()
		must.NoError(t, err)
		must.NoError(t, cmd.Start())
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if strings.Contains(lines.Text(), "has 50 shares") {
				must.NoError(t, cmd.Process.Signal(syscall.SIGINT))
			}
		}
		must.Equal(t, "how it ended", fmt.Sprint(cmd.Wait()), "exit status 1")
		tidy()
	})
}

func TestAnInstalledTreeWorksAnywhere(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1")
	h.Tree = install.Tree(filepath.Join(h.Dir, "prefix"))
	rig.MakeCommand(t, "install", "PREFIX="+string(h.Tree))
	h.MustStart().RunProbe("--shares", "25").HasExactly(25*rig.H100Share - rig.ContextBytes)

	// The programs find their libraries through a link, as from a directory on PATH.
	link := filepath.Join(h.Dir, "prorata")
	must.NoError(t, os.Symlink(h.Tree.Program("prorata"), link))
	must.Contain(t, must.Succeed(t, exec.Command(link, "sim", "run", "t4:1", "--", "nvidia-smi")), "15360")
}
