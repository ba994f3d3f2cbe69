//go:build compat

package compat

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// TestUsageRecordIDs gives the release and the current build the same golden state. It has no records of today, so
// each build computes their IDs. Exports are merged by ID, so a record that got another would be billed twice.
func TestUsageRecordIDs(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		today := time.Now().UTC().Format(time.DateOnly)
		records := func(b build) []api.Record {
			h := restoreGolden(t, released)
			h.loadSaveAndLoad(t, b)
			return h.export(t, b, "--since", today, "--until", today)
		}
		before := records(released)
		if !slices.ContainsFunc(before, func(r api.Record) bool { return len(r.Meta) > 1 }) {
			t.Fatal("the release made no record with meta")
		}
		assertKept(t, recordIDs(before), recordIDs(records(current)))
	})
}

// TestUsageRecordIDsAfterCrash kills a released hypervisor that has exported a record and not saved it. The current
// one must make that record again under the same ID, and charge its time once.
func TestUsageRecordIDsAfterCrash(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		h := newHost(t)
		h.loadSaveAndLoad(t, released)
		path := filepath.Join(h.StateDir(), "usage", "current.json")
		saved := readFile(t, path)
		grant := h.reserve(t, api.Request{MemoryBytes: 5 * gib, Selector: on("0"), Command: "trainer"}).Grant
		exported := h.awaitRecords(t, released)

		_ = h.Stop(syscall.SIGKILL) // it reports the signal
		writeFile(t, path, saved)   // in case a periodic save came first
		h.start(t, current)
		records := h.awaitRecords(t, current)
		assertKept(t, recordIDs(exported), recordIDs(records))
		held, age := totalHeld(records), time.Since(grant.Created)
		if held < totalHeld(exported) || held > age {
			t.Errorf("a grant of age %v is billed for %v, and before the crash for %v", age, held, totalHeld(exported))
		}
	})
}

func (h host) export(t *testing.T, b build, flags ...string) []api.Record {
	t.Helper()
	text := h.prorata(t, b, append([]string{"usage", "--export"}, flags...)...)
	return decode[struct{ Records []api.Record }](t, text).Records
}

func (h host) awaitRecords(t *testing.T, b build) (records []api.Record) {
	t.Helper()
	eventually(t, func() error {
		records = h.export(t, b)
		if len(records) == 0 {
			return fmt.Errorf("%s has no usage record", b.name)
		}
		return nil
	})
	return records
}

// recordIDs lists the records' IDs by what the records are for.
func recordIDs(records []api.Record) surface {
	ids := surface{}
	for _, r := range records {
		meta := slices.Sorted(maps.Values(r.Meta))
		ids[fmt.Sprintf("%s %s/%s/%s %v, %v shares", r.Day, r.Namespace, r.Job, r.Task, meta, r.Shares)] = r.ID
	}
	return ids
}

func totalHeld(records []api.Record) (held time.Duration) {
	for _, record := range records {
		held += record.Held
	}
	return held
}
