//go:build vm

package vm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
)

const (
	// examples is where the package installs them.
	examples = "/usr/share/doc/prorata/examples"
	// simulator is the root of the simulated driver.
	simulator = "/var/lib/prorata/sim"
	// image is in /root/image.tar.
	image = "localhost/probe:1"
)

// host is the machine, with what the steps have set up on it so far.
type host struct {
	machine
	// env is added to that of every script.
	env []string
	// gpus are the UUIDs, by index.
	gpus  []string
	nomad *nomad.Client
	// policy is that of the hypervisor's token, as docs/tasks/install.md has written it.
	policy  *nomad.ACLPolicy
	tenants []*tenant
}

// newHost returns a host that has no disk yet. Its logs outlast the test.
func newHost(t *testing.T) *host {
	build := os.Getenv("PRORATA_TEST_BUILD")
	if build == "" || os.Geteuid() != 0 {
		t.Fatal("run this with `make test-vm`, as root")
	}
	h := &host{machine: machine{dir: filepath.Join(build, "vm")}}
	check(t, os.RemoveAll(h.dir))
	check(t, os.MkdirAll(h.dir, 0o700))
	t.Cleanup(func() {
		h.powerOff()
		check(t, os.RemoveAll(h.disk()))
	})
	return h
}

// runStep runs a step, and if that fails shows what the machine has logged meanwhile.
func (h *host) runStep(t *testing.T, s step) {
	started := time.Now()
	defer func() {
		if !t.Failed() {
			return
		}
		if console, _ := os.ReadFile(h.consoleLog()); len(console) > 0 {
			t.Logf("the end of %s:\n%s", h.consoleLog(), lastLines(string(console), 15))
		}
		result, err := h.run(Script{Timeout: 2 * time.Minute, Text: fmt.Sprintf(`set +e; exec 2>&1
			journalctl --no-pager --no-hostname --output short-precise --since=-%.0fs
			systemctl --no-pager --failed
			prorata status`, time.Since(started).Seconds())})
		path := filepath.Join(h.dir, s.name+".log")
		if err := errors.Join(err, os.WriteFile(path, []byte(result.Stdout), 0o644)); err != nil {
			t.Logf("there is no journal: %v", err)
			return
		}
		t.Logf("the end of %s, which has the step's journal and the status:\n%s", path, lastLines(result.Stdout, 70))
	}()
	s.run(t, h)
}

func lastLines(text string, count int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(len(lines)-count, 0):], "\n")
}

// try runs a script that may fail.
func (h *host) try(t *testing.T, script string) Result {
	t.Helper()
	started := time.Now()
	result, err := h.run(Script{Text: script, Env: h.env, Timeout: timeout})
	h.record(started, script, result)
	if err != nil || result.TimedOut {
		t.Fatalf("this has not finished (%v):\n%s\n%s%s", err, script, result.Stdout, result.Stderr)
	}
	return result
}

// record adds a script and its output to commands.log.
func (h *host) record(started time.Time, script string, result Result) {
	log, err := os.OpenFile(filepath.Join(h.dir, "commands.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return
	}
	_, _ = fmt.Fprintf(log, "### %s, %.1f s, exit status %d\n%s\n---\n%s%s\n", started.Format(time.TimeOnly),
		time.Since(started).Seconds(), result.ExitCode, script, result.Stdout, result.Stderr)
	_ = log.Close()
}

// sh runs a script that must succeed, and returns its standard output.
func (h *host) sh(t *testing.T, script string) string {
	t.Helper()
	result := h.try(t, script)
	if result.ExitCode != 0 {
		t.Fatalf("this exited with %d:\n%s\n%s%s", result.ExitCode, script, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

func (h *host) write(t *testing.T, path, text string) {
	t.Helper()
	h.sh(t, fmt.Sprintf("mkdir -p %s; cat >%s <<'END'\n%s\nEND", filepath.Dir(path), path, text))
}

func (h *host) status(t *testing.T) (status api.Status) {
	t.Helper()
	check(t, json.Unmarshal([]byte(h.sh(t, "prorata status --json")), &status))
	return status
}

// eventually calls condition until it returns nil. The pauses are long, since asking takes the machine's CPU.
func eventually(t *testing.T, condition func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout/2)
	defer cancel()
	for {
		err := condition()
		if err == nil {
			return
		}
		select {
		case <-ctx.Done():
			t.Fatal(err)
		case <-time.After(2 * time.Second):
		}
	}
}

// output runs a command outside the machine.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	cmd.Stderr = os.Stderr
	text, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v", cmd.Args, err)
	}
	return strings.TrimSpace(string(text))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is not in:\n%s", want, text)
		}
	}
}
