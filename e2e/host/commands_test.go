package host

import (
	"context"
	"errors"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestEveryProgramGivesItsVersion(t *testing.T) {
	t.Parallel()
	tree, versions := rig.BuiltTree(t), map[string]bool{}
	for _, name := range []string{
		"prorata", "nomad-device-prorata", "containerd-shim-prorata-v1", "prorata-runtime", "prorata-hook",
	} {
		if name == "prorata-runtime" {
			need.Program(t, "runc")
		}
		line, _, _ := strings.Cut(must.Succeed(t, exec.Command(tree.Program(name), "--version")), "\n")
		must.Contain(t, line, name+" version v")
		versions[strings.TrimPrefix(line, name)] = true
	}
	must.Equal(t, "the number of versions in "+strings.Join(slices.Collect(maps.Keys(versions)), ","), len(versions), 1)
}

// Each shell runs in a terminal, loads the installed file as it would from its own directory, and gets a tab.
func TestShellsCompleteGrantsAndDevices(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{Shares: 5, Command: "$(touch hit) `touch hit`\nmore"}).Grant.ID
	uuid := h.Status().Devices[0].UUID
	prefix := filepath.Join(h.Dir, "prefix")
	rig.MakeCommand(t, "install", "PREFIX="+prefix)

	for shell, start := range map[string]string{
		"bash --norc": ". /usr/share/bash-completion/bash_completion",
		"zsh -f":      "fpath+=(" + prefix + "/share/zsh/site-functions); autoload compinit; compinit -uD",
		"fish":        "set fish_autosuggestion_enabled 0",
	} {
		need.Program(t, strings.Fields(shell)[0])
		// With this directory there, fish does not set about reading every manual page.
		must.WriteFile(t, filepath.Join(h.Dir, ".local/share/fish/generated_completions/none"), "")
		tmux := func(args ...string) string {
			cmd := exec.Command(need.Program(t, "tmux"),
				append([]string{"-f", "/dev/null", "-S", filepath.Join(h.Dir, shell[:3])}, args...)...)
			cmd.Dir = h.Dir
			cmd.Env = []string{
				"PATH=" + prefix + "/bin:/usr/bin:/bin", "HOME=" + h.Dir, "XDG_DATA_DIRS=" + prefix + "/share",
				"PRORATA_SOCKET=" + h.Socket(),
			}
			return must.Succeed(t, cmd)
		}
		await := func(text string) {
			must.Eventually(t, func() error {
				if screen := strings.ReplaceAll(tmux("capture-pane", "-p"), `\`, ""); !strings.Contains(screen, text) {
					return errors.New(shell + " does not show " + text + ":\n" + screen)
				}
				return nil
			})
		}
		tmux("new-session", "-d", "-x", "200", shell)
		pid, err := strconv.Atoi(strings.TrimSpace(tmux("display-message", "-p", "#{pane_pid}")))
		must.NoError(t, err)
		pidfd, err := unix.PidfdOpen(pid, 0)
		must.NoError(t, err)
		t.Cleanup(func() {
			// tmux does not wait for the shell, which writes its history into the test's directory as it exits.
			tmux("kill-server")
			awaitExit(t, pidfd)
		})
		tmux("send-keys", start+"; echo is' 'ready", "Enter")
		await("is ready")
		for typed, want := range map[string]string{
			"prorata doc": "tor", "prorata release ": grant, "prorata cordon G": uuid[1:],
			"prorata run --use 0,G": uuid[1:], "prorata run --qos c": "ritical",
		} {
			tmux("send-keys", "C-u", typed, "Tab")
			await(typed + want)
		}
	}
	hits, err := filepath.Glob(filepath.Join(h.Dir, "hit"))
	must.NoError(t, err)
	must.Equal(t, "the commands run out of a tenant's name", len(hits), 0)

	must.NoError(t, h.Stop(syscall.SIGTERM))
	must.Equal(t, "the choices with no hypervisor", must.Succeed(t, h.Prorata("__complete", "release", "")), ":4\n")
}

// awaitExit waits for a process that is not the test's child, and closes its pidfd.
func awaitExit(t testing.TB, pidfd int) {
	t.Helper()
	defer func() { _ = unix.Close(pidfd) }()
	// It runs in cleanups, when the test's context has ended.
	must.NoError(t, testbed.Await(context.Background(), 90*time.Second, func() error {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0); ready != 1 {
			return errors.New("the process has not exited")
		}
		return nil
	}))
}
