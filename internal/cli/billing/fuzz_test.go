package billing

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzRead(f *testing.F) {
	const export = `{"version": 1, "records": [{"id": "a", "day": "2026-01-31", "job": "j", "meta": {"team": "t"},
		"shares": 25, "device_shares": 100, "share_bytes": 1000, "cost_per_hour": 2, "held_ns": 7200000000000,
		"peak_memory_bytes": 9000, "peak_compute_percent": 20, "busy_seconds": 5}]}`
	f.Add(export + export)
	f.Add(strings.Replace(export, "25", "1e308", 1))
	f.Add(strings.Replace(export, ": 2,", ": 1e308,", 1))
	f.Add(strings.Replace(export, ": 5}", ": -5}", 1))
	path := filepath.Join(f.TempDir(), "export.json")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		records, err := Read(path)
		if err == nil {
			records, err = Merge(records)
		}
		if err != nil {
			return
		}
		report := Summarize(records, []string{"job", "meta.team"})
		_, err = json.Marshal(report)
		if err != nil || min(report.Total.Cost, report.Total.ShareHours, report.Total.BusyHours) < 0 {
			t.Fatalf("the total is %+v (%v)", report.Total, err)
		}
		for _, advice := range report.Advice {
			if advice.Recommended < 0 {
				t.Fatalf("the advice is %+v", advice)
			}
		}
	})
}
