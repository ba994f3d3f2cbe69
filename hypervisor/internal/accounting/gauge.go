package accounting

import (
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// peakWindow is what compute is averaged over for its peak: in a single second, most work is at 100%.
const peakWindow = time.Minute

// Reading is a sample of a grant's usage on one device.
type Reading struct {
	MemoryBytes uint64
	// Activity is nil if the driver does not report it.
	Activity *device.Activity
	// These are the stub's counts from the grant's start, or zero if they were not read.
	Refusals, NeededBytes uint64
	Metered, Throttled    time.Duration
}

// gauge turns the readings of one holding into usage.
type gauge struct {
	// percent and encoder are of the last reading, and nil if it lacked them.
	percent, encoder *float64
	// metered is the stub's count as far as it has been charged.
	metered     time.Duration
	windowStart time.Time
	windowBusy  float64
}

// newGauges continues from the saved counts. A file without them has only the busy time, which includes them.
func newGauges(devices []api.StoryDevice, metered []time.Duration) []gauge {
	gauges := make([]gauge, len(devices))
	for i, d := range devices {
		gauges[i].metered = time.Duration(d.BusySeconds * float64(time.Second))
		if i < len(metered) {
			gauges[i].metered = metered[i]
		}
	}
	return gauges
}

// take returns the usage in a span of time, given the holding's usage before it.
//
// The driver gives all of each sample to one process, so it is right only for a tenant that has the GPU to
// itself. The stub measures in just the other cases: under a compute limit, and beside a contending tenant.
func (g *gauge) take(r Reading, d api.StoryDevice, started, from, to time.Time) api.Use {
	use := api.Use{
		PeakMemoryBytes:  r.MemoryBytes,
		Refusals:         r.Refusals - min(r.Refusals, d.Refusals),
		ThrottledSeconds: max(r.Throttled.Seconds()-d.ThrottledSeconds, 0),
	}
	if use.Refusals > 0 {
		use.NeededMemoryBytes = r.NeededBytes
	}
	metered, span := max(r.Metered-g.metered, 0), to.Sub(from).Seconds()
	if r.Metered > 0 {
		g.metered = r.Metered
	}
	g.percent, g.encoder = nil, nil
	if r.Activity != nil {
		g.percent, g.encoder = new(r.Activity.ComputePercent), new(r.Activity.EncoderPercent)
		use.BusySeconds = span * r.Activity.ComputePercent / 100
	}
	byStub := metered > 0 || r.Metered > 0 && d.ComputeLimitPercent > 0
	if byStub {
		// A long kernel is counted when it ends, so the bound is the grant's age and not the span.
		use.BusySeconds = max(min(metered.Seconds(), to.Sub(started).Seconds()-d.BusySeconds), 0)
	}
	if span == 0 {
		return use // what was metered while no hypervisor ran belongs to no known minute
	}

	if byStub {
		g.percent = new(min(100*use.BusySeconds/span, 100))
	}
	if from.Sub(g.windowStart).Abs() >= peakWindow {
		g.windowStart, g.windowBusy = from, 0
	}
	g.windowBusy += use.BusySeconds
	use.PeakComputePercent = min(100*g.windowBusy/max(to.Sub(g.windowStart), peakWindow).Seconds(), 100)
	return use
}
