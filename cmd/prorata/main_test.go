package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyRunExitsWith125OnAUsageError(t *testing.T) {
	// No case should reach a hypervisor or Nomad. One that did would find no socket here.
	t.Setenv("PRORATA_SOCKET", filepath.Join(t.TempDir(), "control.sock"))
	t.Setenv("NOMAD_ADDR", "unix://"+filepath.Join(t.TempDir(), "nomad.sock"))

	for _, c := range []struct {
		args    string
		code    int
		message string
	}{
		{"run", 125, "give either --shares or --memory"},
		{"run --shares 1", 125, "give the command to run"},
		{"run --no-such-flag", 125, "unknown flag"},
		{"job run", 1, "accepts 1 arg(s)"},
		{"job run --no-such-flag job.hcl", 1, "unknown flag"},
		{"job plan", 1, "accepts 1 arg(s)"},
		{"sim run", 1, "give a spec and a command"},
		{"status --no-such-flag", 1, "unknown flag"},
	} {
		t.Run(c.args, func(t *testing.T) {
			var stderr strings.Builder
			code := execute(strings.Fields(c.args), &stderr)
			if code != c.code || !strings.Contains(stderr.String(), c.message) {
				t.Errorf("got %d and %q, want %d and %q", code, stderr.String(), c.code, c.message)
			}
		})
	}
}
