package main

import (
	"path/filepath"
	"strings"
	"testing"
)

// runOffline returns the exit code and the standard error of a command line that finds no hypervisor and no Nomad.
func runOffline(t *testing.T, args string) (int, string) {
	t.Helper()
	t.Setenv("PRORATA_SOCKET", filepath.Join(t.TempDir(), "control.sock"))
	t.Setenv("NOMAD_ADDR", "unix://"+filepath.Join(t.TempDir(), "nomad.sock"))
	var stderr strings.Builder
	code := execute(strings.Fields(args), &stderr)
	return code, stderr.String()
}

func TestOnlyRunExitsWith125OnAUsageError(t *testing.T) {
	for args, want := range map[string]int{
		"run":                            125,
		"run --shares 1":                 125,
		"run --no-such-flag":             125,
		"job run":                        1,
		"job run --no-such-flag job.hcl": 1,
		"job plan":                       1,
		"sim run":                        1,
		"status --no-such-flag":          1,
	} {
		if code, stderr := runOffline(t, args); code != want {
			t.Errorf("%s exited with %d, want %d: %s", args, code, want, stderr)
		}
	}
}

func TestErrorsNameTheSubjectAndTheFix(t *testing.T) {
	for _, c := range []struct{ args, subject, fix string }{
		{"run", "--shares or --memory", "prorata run --shares 25"},
		{"run --shares 1", "command", "after --"},
		{"run --shares 1 --memory 1GiB -- true", "--shares and --memory", "choose one"},
		{"run --memroy 1GiB", "--memroy", "--memory?"},
		{"run -shares 1", "-shares", "two dashes"},
		{"run --memory 4GB", `"4GB" for --memory`, "4GiB"},
		{"doctor --wait 5", `"5" for --wait`, "30s"},
		{"simulate --seeds many", `"many" for --seeds`, "whole number"},
		{"usage --json --csv", "--json and --csv", "choose one"},
		{"release", "GRANT", "prorata status"},
		{"explain one two", `"two"`, "one ALLOC"},
		{"status extra", `"extra"`, "prorata status --help"},
		{"maintenance start", `"start"`, "begin, end"},
		{"discover --config no-such.yaml", "no-such.yaml", "--config"},
		{"queue", "nomad.sock", "NOMAD_ADDR"},
	} {
		code, stderr := runOffline(t, c.args)
		if code == 0 || !strings.Contains(stderr, c.subject) || !strings.Contains(stderr, c.fix) {
			t.Errorf("%s exited with %d and %q, want an error with %q and %q", c.args, code, stderr, c.subject, c.fix)
		}
	}
}
