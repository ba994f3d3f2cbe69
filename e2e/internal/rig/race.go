package rig

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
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
	logs, err := os.ReadDir(dir)
	must.NoError(t, err)
	for _, log := range logs {
		for _, report := range ownReports(must.ReadFile(t, filepath.Join(dir, log.Name()))) {
			t.Errorf("the race detector of a daemon reports:%s", report)
		}
	}
}

// runcShimAccess matches an access that containerd's runc shim makes itself. Our shim embeds that one, which has
// races of its own, such as between CloseIO and the start of an exec.
var runcShimAccess = regexp.MustCompile(
	`(?i)(read|write) at 0x.*:\n\s+github\.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/`)

// raceSummary is the line that the runtime adds when a process exits after any report.
var raceSummary = regexp.MustCompile(`Found \d+ data race\(s\)`)

// ownReports splits a log into its reports, and leaves out those in which containerd makes both accesses.
func ownReports(log string) (reports []string) {
	for report := range strings.SplitSeq(raceSummary.ReplaceAllString(log, ""), "==================") {
		if strings.TrimSpace(report) != "" && len(runcShimAccess.FindAllString(report, -1)) < 2 {
			reports = append(reports, report)
		}
	}
	return reports
}

// UseShippedDaemons has the host start its daemons, from now on, as they are shipped: without the race detector. It
// is for tests that examine the binaries, as the doctor does.
func (h Host) UseShippedDaemons() {
	h.DaemonDir, h.DaemonEnv = "", nil
}
