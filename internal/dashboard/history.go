package dashboard

import (
	"maps"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

const (
	// Period is the sampling interval: the minimum time between two points.
	Period = 5 * time.Second
	// Retention is how long a span of points is kept. An ended tenant keeps its last span while it is listed.
	Retention = 30 * time.Minute

	// In board.json a tenant has at most maxTenantPoints. The plots of a large snapshot are downsampled to about
	// maxTotalPoints in all, but never to fewer than minPointsPerPlot each.
	maxTenantPoints  = 60
	maxTotalPoints   = 20000
	minPointsPerPlot = 4

	// A tenant counts as throttled if it was for more than throttledPart of its last throttledSamples. The span is
	// longer than the 20 s for which a busy node repeats its stats.
	throttledPart    = 0.1
	throttledSamples = 6

	// paletteSize is the number of tenants' colors in page/board.css.
	paletteSize = 10
)

// History keeps recent samples of devices and tenants. Its zero value is ready for use.
type History struct {
	mu     sync.Mutex
	series map[seriesKey]*series
	// colors is how many tenants have been given a color.
	colors int
}

// seriesKey names a device, a row, or with both fields a tenant's part of one device.
type seriesKey struct{ device, tenant string }

// Record adds a point for each device and active tenant. The snapshot may be of only a part of a cluster.
func (h *History) Record(now time.Time, s Snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, dev := range s.Devices {
		h.recordDevice(now, dev)
		for _, tenant := range dev.Tenants {
			if tenant.ID != "" {
				h.recordTenant(now, dev.ID, tenant)
			}
		}
	}
	for _, row := range s.Rows {
		if !row.Aggregate {
			h.recordRow(now, row.ID, row.Summary)
		}
	}
}

// RecordHost is [History.Record] for a host. It runs even while nobody has the dashboard open, so it builds no
// snapshot, and it keeps one series for a tenant of one device, which also serves as the tenant's part of that device.
func (h *History) RecordHost(now time.Time, status api.Status, stories []api.Story) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range status.Devices {
		h.recordDevice(now, deviceOf(d, status))
	}
	for _, grant := range status.Grants {
		if len(grant.Devices) > 1 {
			for _, holding := range grant.Devices {
				h.recordTenant(now, holding.UUID, tenantOf(grant, holding))
			}
		}
	}
	for summary := range grantsummary.All(status, stories) {
		h.recordRow(now, summary.Grant, summary)
	}
}

// recordDevice, recordTenant and recordRow add one point. The caller holds h.mu.
func (h *History) recordDevice(now time.Time, dev Device) {
	h.list(seriesKey{device: dev.ID}, now).add(now, sample{
		computeUsed: valueOr(dev.Busy, 1), computeRequest: float32(dev.ComputePercent), memoryUsedMiB: unknown,
	})
}

func (h *History) recordTenant(now time.Time, deviceID string, t Tenant) {
	h.list(seriesKey{deviceID, t.ID}, now).add(now, sample{
		computeUsed: valueOr(t.ComputeUsedPercent, 1), computeRequest: float32(t.ComputePercent),
		memoryUsedMiB:  valueOr(t.MemoryUsedBytes, mebibytesPerByte),
		memoryLimitMiB: valueOr(&t.MemoryBytes, mebibytesPerByte),
	})
}

func (h *History) recordRow(now time.Time, id string, summary grantsummary.Summary) {
	if summary.Ended.IsZero() {
		h.listRow(id, now).addSummary(now, summary)
	} else if known := h.series[seriesKey{tenant: id}]; known != nil {
		known.listed = now
	}
}

// list returns a series, which it creates if necessary, and keeps it from expiring. The caller holds h.mu.
func (h *History) list(key seriesKey, now time.Time) *series {
	if h.series == nil {
		h.series = map[seriesKey]*series{}
	}
	if h.series[key] == nil {
		h.series[key] = &series{peakMiB: unknown}
	}
	h.series[key].listed = now
	return h.series[key]
}

// listRow is list for a row. Colors are handed out in turn, so neighbors differ, and none depends on another tenant.
func (h *History) listRow(id string, now time.Time) *series {
	s := h.list(seriesKey{tenant: id}, now)
	if s.color == 0 {
		h.colors++
		s.color = h.colors
	}
	return s
}

// color returns a row's color, also if it has not been sampled.
func (h *History) color(id string, now time.Time) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.listRow(id, now).color % paletteSize
}

// Expire drops the series whose subjects have not been in a snapshot for the whole [Retention].
func (h *History) Expire(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.series, func(_ seriesKey, s *series) bool { return now.Sub(s.listed) > Retention })
}

// points returns at most limit points of the first of the series that exists.
func (h *History) points(limit int, keys ...seriesKey) []Point {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range keys {
		if s := h.series[key]; s != nil {
			return pointsOf(downsample(s.samples, limit))
		}
	}
	return []Point{}
}

// throttled reports whether a row's tenant has been throttled in its last few samples.
func (h *History) throttled(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.series[seriesKey{tenant: id}]
	if s == nil || len(s.samples) == 0 {
		return false
	}
	first, last := s.samples[max(len(s.samples)-throttledSamples, 0)], s.samples[len(s.samples)-1]
	// A sample with unknown usage has no throttled time either, so no difference can be taken from it.
	return first.memoryUsedMiB != unknown &&
		last.throttledSeconds-first.throttledSeconds > throttledPart*float32(last.time-first.time)
}

// Attach returns the snapshot with the history of each device and tenant filled in.
func (h *History) Attach(s Snapshot) Snapshot {
	plots := 1
	for _, dev := range s.Devices {
		plots += 1 + len(dev.Tenants)
	}
	limit := max(maxTotalPoints/plots, minPointsPerPlot)
	for i, dev := range s.Devices {
		s.Devices[i].History = h.points(limit, seriesKey{device: dev.ID})
		for j, tenant := range dev.Tenants {
			if tenant.ID != "" {
				dev.Tenants[j].History = h.points(min(limit, maxTenantPoints),
					seriesKey{dev.ID, tenant.ID}, seriesKey{tenant: tenant.ID})
			}
		}
	}
	return s
}
