package policy

import (
	"slices"
	"time"
)

const (
	meterWindow = time.Minute
	// A device thrashes if it spends more of its time swapping than this, in at least minExchanges.
	maxSwappingPercent = 10
	minExchanges       = 4
	// minMetered leaves out the exchanges in which a tenant only asked for room that was free.
	minMetered = 10 * time.Millisecond
)

type span struct{ from, to time.Time }

// meter has each device's recent exchanges, in the order in which they ended.
type meter map[string][]span

func (m *meter) add(exchange span, holdings []Holding) {
	if exchange.to.Sub(exchange.from) < minMetered {
		return
	}
	if *m == nil {
		*m = meter{}
	}
	for _, h := range holdings {
		isOld := func(s span) bool { return exchange.to.Sub(s.to) > meterWindow }
		(*m)[h.Device] = append(slices.DeleteFunc((*m)[h.Device], isOld), exchange)
	}
}

// Swapping returns the part of the last minute that a device has spent on exchanges, and whether that is thrashing.
func (t *Table) Swapping(now time.Time, device string) (percent float64, thrashing bool) {
	var total time.Duration
	var count int
	start, end := now.Add(-meterWindow), now
	for _, s := range slices.Backward(t.meter[device]) { // exchanges that overlap count once
		if s.to.Before(start) {
			break
		}
		count++
		from, to := latest(s.from, start), earliest(s.to, end)
		total += max(to.Sub(from), 0)
		end = earliest(from, end)
	}
	percent = 100 * total.Seconds() / meterWindow.Seconds()
	return percent, percent > maxSwappingPercent && count >= minExchanges
}

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
func latest(times ...time.Time) time.Time   { return slices.MaxFunc(times, time.Time.Compare) }
