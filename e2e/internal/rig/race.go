package rig

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
)

// raceDir is the directory of a build that has the daemons with the race detector. It is beside bin, so they find
// the same libraries.
const raceDir = "race"

// detectRaces has the host's daemons run under the race detector, and fails the test on a report from any of them.
//
// The runtime writes a report to its file at once, so one from a daemon that is then killed is not lost. Cleanups run
// last to first, so every daemon has stopped when the files are read.
func (h Host) detectRaces() {
	dir := must.TempDir(h.T)
	h.DaemonDir = raceDir
	// By default the runtime sleeps for a second at exit, and changes the exit code after a report.
	h.DaemonEnv = []string{"GORACE=log_path=" + filepath.Join(dir, "report") + " atexit_sleep_ms=0 exitcode=0"}
	h.T.Cleanup(func() { failOnReports(h.T, dir) })
}

func failOnReports(t testing.TB, dir string) {
	reports, err := os.ReadDir(dir)
	must.NoError(t, err)
	for _, report := range reports {
		t.Errorf("the race detector of a daemon reports:\n%s", must.ReadFile(t, filepath.Join(dir, report.Name())))
	}
}

// UseShippedDaemons has the host start its daemons, from now on, as they are shipped: without the race detector. It
// is for tests that examine the binaries, as the doctor does.
func (h Host) UseShippedDaemons() {
	h.DaemonDir, h.DaemonEnv = "", nil
}
