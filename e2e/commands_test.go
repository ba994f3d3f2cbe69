package e2e

import (
	"context"
	"encoding/json"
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
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// commandTree returns every command, as its help lists them.
func (h host) commandTree(path ...string) (commands []string) {
	_, list, _ := strings.Cut(succeed(h.t, h.Prorata(append(path, "--help")...)), "Available Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		if name := strings.Fields(line)[0]; name != "help" && name != "completion" {
			sub := append(slices.Clone(path), name)
			commands = append(append(commands, strings.Join(sub, " ")), h.commandTree(sub...)...)
		}
	}
	return commands
}

func TestEveryCommandThatReportsHasJSON(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:2").following().up()
	grant, worker := c.reserve(api.Request{MemoryBytes: 4 * GiB}).Grant.ID, string(c.startWorker().control)
	config, job := filepath.Join(c.Dir, "config.yaml"), "../examples/nomad/quarter.nomad.hcl"

	// These are daemons, groups of commands, or print nothing of their own.
	silent := []string{"hypervisor", "operator", "worker", "job", "sim", "run", "sim run", "sim fault", "release", "worker resume"}
	reporters := [][2]string{
		{"status"}, {"top"}, {"usage"}, {"queue"}, {"reload"},
		{"discover", "--sim t4:1 --config " + config},
		{"doctor", strings.Join(c.doctor().Args[2:], " ")},
		{"explain", grant}, {"resize", grant + " --memory 2GiB"}, {"freeze", grant}, {"thaw", grant},
		{"cordon", "1"}, {"uncordon", "1"}, {"place", "--shares 5"},
		{"simulate", "--nodes ../examples/simulate/nodes.csv --jobs ../examples/simulate/jobs.csv --in-order"},
		{"sim status", string(c.simulator())},
		{"worker clients", "-s " + worker}, {"worker drain", "-s " + worker},
		{"job plan", job}, {"job run", job}, {"can-remove"},
		{"maintenance"}, {"maintenance begin"}, {"maintenance end"},
	}
	known := slices.Clone(silent)
	for _, reporter := range reporters {
		known = append(known, reporter[0])
		cmd := c.Prorata(strings.Fields(reporter[0] + " " + reporter[1] + " --json")...)
		cmd.Env = append(cmd.Env, c.Env...)
		result := run(t, cmd)
		var object map[string]any
		if err := json.Unmarshal([]byte(result.stdout), &object); err != nil || len(object) == 0 {
			t.Errorf("%s --json has not printed one object (%v): %+v", reporter[0], err, result)
		}
	}
	equal(t, "the commands", strings.Join(slices.Sorted(slices.Values(c.commandTree())), ", "), strings.Join(slices.Sorted(slices.Values(known)), ", "))
}

func TestEveryProgramGivesItsVersion(t *testing.T) {
	t.Parallel()
	tree, versions := builtTree(t), map[string]bool{}
	for _, name := range []string{"prorata", "nomad-device-prorata", "containerd-shim-prorata-v1", "prorata-runtime", "prorata-hook"} {
		if name == "prorata-runtime" {
			needProgram(t, "runc")
		}
		line, _, _ := strings.Cut(succeed(t, exec.Command(tree.Program(name), "--version")), "\n")
		contains(t, line, name+" version v")
		versions[strings.TrimPrefix(line, name)] = true
	}
	equal(t, "the number of versions in "+strings.Join(slices.Collect(maps.Keys(versions)), ","), len(versions), 1)
}

// Each shell runs in a terminal, loads the installed file as it would from its own folder, and gets a tab.
func TestShellsCompleteGrantsAndDevices(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant, uuid := h.reserve(api.Request{Shares: 5, Command: "$(touch hit) `touch hit`\nmore"}).Grant.ID, h.status().Devices[0].UUID
	prefix := filepath.Join(h.Dir, "prefix")
	maker(t, "install", "PREFIX="+prefix)

	for shell, start := range map[string]string{
		"bash --norc": ". /usr/share/bash-completion/bash_completion",
		"zsh -f":      "fpath+=(" + prefix + "/share/zsh/site-functions); autoload compinit; compinit -uD",
		"fish":        "set fish_autosuggestion_enabled 0",
	} {
		needProgram(t, strings.Fields(shell)[0])
		// With this folder there, fish does not set about reading every manual page.
		writeText(t, filepath.Join(h.Dir, ".local/share/fish/generated_completions/none"), "")
		tmux := func(args ...string) string {
			cmd := exec.Command(needProgram(t, "tmux"), append([]string{"-f", "/dev/null", "-S", filepath.Join(h.Dir, shell[:3])}, args...)...)
			cmd.Dir, cmd.Env = h.Dir, []string{"PATH=" + prefix + "/bin:/usr/bin:/bin", "HOME=" + h.Dir, "XDG_DATA_DIRS=" + prefix + "/share", "PRORATA_SOCKET=" + h.Socket()}
			return succeed(t, cmd)
		}
		await := func(text string) {
			eventually(t, func() error {
				if screen := strings.ReplaceAll(tmux("capture-pane", "-p"), `\`, ""); !strings.Contains(screen, text) {
					return errors.New(shell + " does not show " + text + ":\n" + screen)
				}
				return nil
			})
		}
		tmux("new-session", "-d", "-x", "200", shell)
		pid, err := strconv.Atoi(strings.TrimSpace(tmux("display-message", "-p", "#{pane_pid}")))
		check(t, err)
		pidfd, err := unix.PidfdOpen(pid, 0)
		check(t, err)
		t.Cleanup(func() {
			// tmux does not wait for the shell, which writes its history into the test's directory as it exits.
			tmux("kill-server")
			awaitExit(t, pidfd)
		})
		tmux("send-keys", start+"; echo is' 'ready", "Enter")
		await("is ready")
		for typed, want := range map[string]string{
			"prorata doc": "tor", "prorata release ": grant, "prorata cordon G": uuid[1:], "prorata run --use 0,G": uuid[1:], "prorata run --qos c": "ritical",
		} {
			tmux("send-keys", "C-u", typed, "Tab")
			await(typed + want)
		}
	}
	hits, err := filepath.Glob(filepath.Join(h.Dir, "hit"))
	check(t, err)
	equal(t, "the commands run out of a tenant's name", len(hits), 0)

	check(t, h.Stop(syscall.SIGTERM))
	equal(t, "the choices with no hypervisor", succeed(t, h.Prorata("__complete", "release", "")), ":4\n")
}

// awaitExit waits for a process that is not the test's child, and closes its pidfd.
func awaitExit(t testing.TB, pidfd int) {
	t.Helper()
	defer func() { _ = unix.Close(pidfd) }()
	// It runs in cleanups, when the test's context has ended.
	check(t, testbed.Await(context.Background(), 90*time.Second, func() error {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0); ready != 1 {
			return errors.New("the process has not exited")
		}
		return nil
	}))
}
