package accounting

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"github.com/prorata-gpu/prorata/api"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

// Whatever is in its file, a meter goes on, and what it then saves can be read.
func FuzzOpen(f *testing.F) {
	const device = `{"uuid": "a", "shares": 5, "device_shares": 100}`
	f.Add(`{"version": 1, "saved": "2026-01-30T00:00:00Z", "records": [{"id": "r", "day": "2026-01-01"}],
		"ended": [{"id": "gone"}], "live": [{"id": "other"},
		{"id": "grant", "charged": "2026-01-30T00:00:00Z", "devices": [` + device + `, ` + device + `]}]}`)
	f.Add(`{"version": 1, "records": [{"id": "r", "day": "../1"}]}`)
	f.Add(`{"version": 2}`)
	f.Fuzz(func(t *testing.T, text string) {
		now, outer := Instant{time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC), 1000 * time.Hour}, ht.TempDir(t)
		options := Options{Dir: filepath.Join(outer, "usage"), Retention: 90 * 24 * time.Hour, Log: ht.Log()}
		if err := os.CopyFS(options.Dir, fstest.MapFS{currentName: {Data: []byte(text)}}); err != nil {
			t.Fatal(err)
		}
		m, err := Open(now, options)
		if err != nil {
			t.Fatal(err)
		}
		history := api.Story{ID: "grant", Created: now.Time, Devices: make([]api.StoryDevice, 1)}
		sample := Sample{Story: history, Readings: make([]Reading, 1)}
		m.Resume([]Sample{sample})
		m.Observe(now, sample)
		if m.Save(now) != nil {
			return
		}
		again, err := Open(now, options)
		if beside, _ := os.ReadDir(outer); err != nil || again.Warnings() != nil || len(beside) != 1 {
			t.Fatalf("it opens again with %v and %q, and has written %v", err, again.Warnings(), beside)
		}
	})
}
