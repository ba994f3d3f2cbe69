//go:build compat

package compat

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// golden returns a path among the files that a release has written. They are laid out as a host's directory is.
func (b build) golden(path ...string) string {
	return filepath.Join("testdata", b.name, filepath.Join(path...))
}

// copyFiles copies the files that match some patterns, keeping their paths.
func copyFiles(t *testing.T, from, to string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		for _, path := range glob(t, from, pattern) {
			writeFile(t, filepath.Join(to, strings.TrimPrefix(path, from)), readFile(t, path))
		}
	}
}

// restoreGolden returns a stopped host that has a release's state, as after a crash two days ago. It is not in
// maintenance, and all its tenants still run.
func restoreGolden(t *testing.T, released build) host {
	h := newHost(t)
	copyFiles(t, released.golden(), h.Dir, "state/*.json", "state/initialized", "state/usage/*", "run/control.xids")
	copyFiles(t, released.golden(), h.Dir, "run/control.grants/*/*")
	check(t, os.Remove(filepath.Join(h.StateDir(), "maintenance.json")))
	ageUsage(t, h)
	for _, path := range glob(t, h.runDir(), "control.grants/*/usage") {
		holdFirstSlot(t, path)
	}
	return h
}

// holdFirstSlot takes the record lock by which a tenant's process owns a slot of a usage file. That keeps the grant
// alive, though the process that the ledger names is long gone.
func holdFirstSlot(t *testing.T, path string) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	check(t, err)
	t.Cleanup(func() { check(t, file.Close()) })
	check(t, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1}))
}

var datePattern = regexp.MustCompile(`\b\d{4}-\d\d-\d\d`)

// ageUsage moves all dates in a stopped host's usage files by whole days, so that they were last saved two days ago.
// That keeps them within the retention, and leaves today with no saved records.
func ageUsage(t *testing.T, h host) {
	const day = 24 * time.Hour
	dir := filepath.Join(h.StateDir(), "usage")
	stored := decode[struct {
		Saved  time.Time
		Series string
	}](t, readFile(t, dir, "current.json"))
	shift := time.Now().Truncate(day).Add(-2 * day).Sub(stored.Saved.Truncate(day))
	shiftDates := func(text string) string {
		return datePattern.ReplaceAllStringFunc(text, func(date string) string {
			parsed, err := time.Parse(time.DateOnly, date)
			check(t, err)
			return parsed.Add(shift).Format(time.DateOnly)
		})
	}
	shifted := map[string]string{}
	for _, path := range glob(t, dir, "*.json") {
		shifted[shiftDates(filepath.Base(path))] = shiftDates(string(readFile(t, path)))
		check(t, os.Remove(path))
	}
	for name, text := range shifted {
		// An ID hashes the series and the day. With the same series, a new record could get the ID of a moved one.
		text = strings.Replace(text, stored.Series, stored.Series[1:]+stored.Series[:1], 1)
		writeFile(t, filepath.Join(dir, name), []byte(text))
	}
}
