package accounting

import "time"

const (
	// minClockStep is far longer than the delay between reading the two clocks. NTP's slewing moves both alike.
	minClockStep = time.Second
	// expiryPause gives an administrator time to correct a clock that has jumped, before records expire by it.
	expiryPause = 24 * time.Hour
)

// Instant is a moment by two clocks. The wall clock says which day it is, and the uptime how much time has passed.
type Instant struct {
	Time   time.Time
	Uptime time.Duration
}

func (i Instant) bootTime() time.Time { return i.Time.UTC().Add(-i.Uptime) }

// clock detects steps of the wall clock: they change the time at which the host seems to have booted.
type clock struct {
	bootTime time.Time
	// expireAfter is the uptime before which no record expires.
	expireAfter time.Duration
}

// followClock moves every moment from which time is charged along with a step of the wall clock, so that the step
// itself is never billed. The caller holds m.mu.
func (m *Meter) followClock(now Instant) {
	step := now.bootTime().Sub(m.clock.bootTime)
	if step.Abs() < minClockStep {
		return
	}
	m.log.Warn("the wall clock has been stepped; the step is not billed", "step", step.Round(time.Second))
	m.clock.bootTime, m.saved, m.urgent = now.bootTime(), m.saved.Add(step), true
	if step > time.Hour {
		m.clock.expireAfter = now.Uptime + expiryPause
	}
	for _, g := range m.live {
		g.Charged, g.started = g.Charged.Add(step), g.started.Add(step)
	}
}
