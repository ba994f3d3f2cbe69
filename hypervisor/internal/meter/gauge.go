package meter

import (
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// peakWindow is what compute is averaged over for its peak: in a single second, most work is at 100%.
const peakWindow = time.Minute

// Reading is what a grant does on one device.
type Reading struct {
	MemoryBytes uint64
	// Activity is nil if the driver does not tell.
	Activity *device.Activity
	// These are the stub's counts from the grant's start, or zero if they were not read.
	Refusals           uint64
	Metered, Throttled time.Duration
}

// gauge turns the readings of one holding into use.
type gauge struct {
	// percent and encoder are of the last reading, and nil if it did not tell.
	percent, encoder *float64
	metered          time.Duration
	windowStart      time.Time
	windowBusy       float64
}

// take returns the use in a span of time, given that of the holding until then.
//
// The driver gives all of each sample to one process, so it is right only for a tenant that has the
// card to itself. The stub measures in just the other cases: under a cap, and beside a rival.
func (g *gauge) take(r Reading, d api.StoryDevice, created, from, to time.Time) api.Use {
	use := api.Use{
		PeakMemoryBytes:  r.MemoryBytes,
		Refusals:         r.Refusals - min(r.Refusals, d.Refusals),
		ThrottledSeconds: max(r.Throttled.Seconds()-d.ThrottledSeconds, 0),
	}
	metered, span := max(r.Metered-g.metered, 0), to.Sub(from).Seconds()
	if g.percent, g.encoder = nil, nil; r.Metered > 0 {
		g.metered = r.Metered
	}
	if r.Activity != nil {
		g.percent, g.encoder = new(r.Activity.ComputePercent), new(r.Activity.EncoderPercent)
		use.BusySeconds = span * r.Activity.ComputePercent / 100
	}
	if span > 0 && (metered > 0 || r.Metered > 0 && d.ComputeLimitPercent > 0) {
		// A long kernel is counted when it ends, so the bound is the grant's age and not the span.
		use.BusySeconds = max(min(metered.Seconds(), to.Sub(created).Seconds()-d.BusySeconds), 0)
		g.percent = new(min(100*use.BusySeconds/span, 100))
	}
	if from.Sub(g.windowStart).Abs() >= peakWindow {
		g.windowStart, g.windowBusy = from, 0
	}
	g.windowBusy += use.BusySeconds
	use.PeakComputePercent = min(100*g.windowBusy/max(to.Sub(g.windowStart), peakWindow).Seconds(), 100)
	return use
}
