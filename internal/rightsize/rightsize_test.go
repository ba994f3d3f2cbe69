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

func TestAdviceIsInTheUnitsOfTheRequest(t *testing.T) {
	const gib = 1 << 30
	memory, tflops := api.Size{MemoryBytes: 8 * gib}, api.Size{TFLOPS: 100, DeviceTFLOPS: 989}
	both := api.Size{MemoryBytes: 8 * gib, TFLOPS: 100, DeviceTFLOPS: 989}
	percent := api.Size{MemoryBytes: gib, ComputePercent: 9}
	light := api.Use{PeakMemoryBytes: 3 * gib, PeakComputePercent: 1}
	busy := api.Use{PeakMemoryBytes: gib, PeakComputePercent: 50}
	for name, c := range map[string]struct {
		requested api.Size
		shares    int
		use       api.Use
		want      string
	}{
		"shares":                    {api.Size{}, 100, light, "5 shares"},
		"shares of 1 GiB":           {api.Size{}, 80, light, "4 GiB"},
		"memory":                    {memory, 100, light, "3.75 GiB"},
		"memory, for its compute":   {memory, 100, busy, "40 GiB"},
		"memory, after running out": {memory, 100, api.Use{Refusals: 1, NeededMemoryBytes: 20 * gib}, "24 GiB"},
		"no more than the device":   {memory, 100, api.Use{PeakMemoryBytes: 79 * gib}, "79.75 GiB"},
		"TFLOPS":                    {tflops, 100, busy, "494.5 TFLOPS"},
		"TFLOPS, for its memory":    {tflops, 100, light, "49.4 TFLOPS"},
		"both":                      {both, 100, busy, "1.25 GiB and 494.5 TFLOPS"},
		"both, with no compute use": {both, 100, api.Use{PeakMemoryBytes: gib}, "1.25 GiB and 100 TFLOPS"},
		"memory and a percentage":   {percent, 100, busy, "1.25 GiB and 50% compute"},
	} {
		terms := api.Terms{Shares: 10, DeviceShares: c.shares, ShareBytes: 80 * gib / uint64(c.shares)}
		got := rightsize.Advise([]api.Record{{Terms: terms, Requested: c.requested, Use: c.use}})
		if got.Size() != c.want {
			t.Errorf("%s: got %s, want %s", name, got.Size(), c.want)
		}
	}
}

func TestASwappableTaskIsSizedByItsWholeMemory(t *testing.T) {
	const gib = 1 << 30
	// It has 10 swappable shares of 2 GiB, and is charged for a third of them.
	terms := api.Terms{Shares: 10.0 / 3, DeviceShares: 40, ShareBytes: 2 * gib, SwapFactor: 3, SwapRegionShares: 20}
	burst := api.Use{PeakMemoryBytes: 10 * gib, PeakComputePercent: 100}
	needed := func(gibibytes uint64) api.Use { return api.Use{Refusals: 1, NeededMemoryBytes: gibibytes * gib} }
	for name, c := range map[string]struct {
		requested    api.Size
		use          api.Use
		size, reason string
	}{
		"a burst of compute":      {api.Size{}, burst, "6 swappable shares", "resident or swapped out"},
		"a request in bytes":      {api.Size{MemoryBytes: 20 * gib}, burst, "12 GiB", "resident or swapped out"},
		"an unknown shortfall":    {api.Size{}, api.Use{Refusals: 1}, "12 swappable shares", "ran out"},
		"no more than the region": {api.Size{}, needed(39), "20 swappable shares", ""},
		"more than the region":    {api.Size{}, needed(50), "30 shares", "guaranteed"},
	} {
		got := rightsize.Advise([]api.Record{{Terms: terms, Requested: c.requested, Use: c.use}})
		if got.Shares != 10 || got.Size() != c.size || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: got %s for %v (%s), want %s for 10 (%s)",
				name, got.Size(), got.Shares, got.Reason, c.size, c.reason)
		}
	}
}
