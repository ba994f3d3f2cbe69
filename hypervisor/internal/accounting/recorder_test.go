package accounting

import (
	"testing"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/enforcer"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

func TestWhatTheDriverSaysOfAHolding(t *testing.T) {
	type activity = map[int]device.Activity
	percent := func(percent float64) device.Activity { return device.Activity{ComputePercent: percent} }
	tenant := enforcer.Tenant{UsedBytes: 5, Holders: []enforcer.Holder{
		{Identity: process.Identity{PID: 10}, DriverPID: 10}, {Identity: process.Identity{PID: 11}, DriverPID: 1},
	}}
	wholeDevice := device.Reading{MemoryUsedBytes: 9, UtilizationPercent: new(70)}
	part, whole, slice := ledger.Holding{}, ledger.Holding{Whole: true}, ledger.Holding{Whole: true}
	slice.Slice = &device.Slice{}

	const unknown = -1
	for name, c := range map[string]struct {
		holding  ledger.Holding
		activity activity
		bytes    uint64
		percent  float64
	}{
		"its own processes, by either pid": {part, activity{10: percent(20), 1: percent(30), 12: percent(40)}, 5, 50},
		"no more than all of the time":     {part, activity{10: percent(80), 11: percent(80)}, 5, 100},
		"a driver that does not tell":      {part, nil, 5, unknown},
		"a whole device":                   {whole, nil, 9, 70},
		"a slice":                          {slice, nil, 5, unknown},
	} {
		reading, got := readingOf(c.holding, tenant, c.activity, wholeDevice), float64(unknown)
		if reading.Activity != nil {
			got = reading.Activity.ComputePercent
		}
		ht.Equal(t, "the memory of "+name, reading.MemoryBytes, c.bytes)
		ht.Equal(t, "the compute of "+name, got, c.percent)
	}
}
