package rightsize_test

import (
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/rightsize"
)

func TestAdvise(t *testing.T) {
	const gib = 1 << 30
	for name, c := range map[string]struct {
		use    api.Use
		shares int
		reason string
	}{
		"no use":               {api.Use{}, 0, "no GPU use"},
		"bound by memory":      {api.Use{PeakMemoryBytes: 5 * gib, PeakComputePercent: 1}, 6, "plus 20%"},
		"bound by compute":     {api.Use{PeakMemoryBytes: gib, PeakComputePercent: 50}, 40, "compute use"},
		"unmeasured compute":   {api.Use{PeakMemoryBytes: 5 * gib}, 6, "memory only"},
		"an unknown shortfall": {api.Use{Refusals: 1}, 12, "ran out"},
		"a known shortfall":    {api.Use{Refusals: 1, NeededMemoryBytes: 30 * gib}, 36, "ran out"},
		"all of the device":    {api.Use{Refusals: 1, NeededMemoryBytes: 80 * gib}, 80, "ran out"},
		"more than the device": {api.Use{Refusals: 1, NeededMemoryBytes: 81 * gib}, 80, "needed 81 GiB"},
	} {
		terms := api.Terms{Shares: 10, DeviceShares: 80, ShareBytes: gib}
		got := rightsize.Advise([]api.Record{{Terms: terms, Use: c.use}})
		if got.Recommended != c.shares || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: got %d (%s), want %d (%s)", name, got.Recommended, got.Reason, c.shares, c.reason)
		}
		if got.ExceedsDevice != (name == "more than the device") {
			t.Errorf("%s: ExceedsDevice is %v", name, got.ExceedsDevice)
		}
	}
}
