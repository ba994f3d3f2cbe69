package accounting

import (
	"math"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

// The first release hashed Go's own printing of its key, and gave these IDs. They must never change.
func TestARecordKeepsTheIDThatWasReleased(t *testing.T) {
	for want, record := range map[string]api.Record{
		"4932bd3de69d453dd65260ce": {},
		"c43c27aba5962a20617e147b": {
			Namespace: "ml", Job: "train", Task: "main",
			Terms: api.Terms{
				UUID: "GPU-0", Model: "Tesla T4", Shares: 25, DeviceShares: 100, ShareBytes: 161061273, CostPerHour: 2,
			},
		},
		"5a9a8dc78b150a0e808612cc": {
			Namespace: `"quoted"`, Job: "back`tick\\", Task: "tab\tline\n", Terms: api.Terms{Model: "100% 'A'"},
		},
		"aec9f6b751df10c20c7878b6": {Namespace: "Forschung-ä", Job: "训练\u00a0\u200b😀", Task: "\xff\x1b"},
		"84b0b9781c7bc82e7caca361": {Job: "meta", Meta: map[string]string{"team": `a "b"`, "cost": "é"}},
		"9ac49cf1862e7fe6e3eab06d": {Job: "fractions", Terms: api.Terms{Shares: 1.0 / 3, CostPerHour: 0.1}},
		"6705b76f5c82e4688d9680c0": {Job: "tiny", Terms: api.Terms{Shares: 6.2e-9, CostPerHour: 0.00001}},
		"b8fee91a747b8331bd2ddeb8": {
			Job: "large", Terms: api.Terms{Shares: 10000, ShareBytes: math.MaxUint64, CostPerHour: 1e6},
		},
		"acece262fa2d5acd25b1f093": {
			Job: "larger", Terms: api.Terms{Shares: 123456789.5, DeviceShares: 1e7, CostPerHour: 1e21},
		},
	} {
		ht.Equal(t, "the ID of the record of "+record.Job, recordID("SERIES", "2026-03-01", keyOf(record)), want)
	}
}
