package dashboard

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/wait"
)

const (
	// Period is the sampling interval: the minimum time between two points.
	Period = 5 * time.Second
	// Retention is how long points are kept.
	Retention = 30 * time.Minute

	// A tenant's plots are small, and have at most maxTenantPoints. The plots of a large snapshot are downsampled to
	// about maxTotalPoints in all, but never to fewer than minPointsPerPlot each.
	maxTenantPoints  = 60
	maxTotalPoints   = 20000
	minPointsPerPlot = 4
)

// Point is one sample of a device or a tenant. Used is nil if the usage was not known.
type Point struct {
	Time int64 `json:"time"`
	// Requested and Used are compute, in percent of a device.
	Requested float64  `json:"requested"`
	Used      *float64 `json:"used,omitempty"`
	// Memory is a tenant's, in percent of its limit.
	Memory *float64 `json:"memory,omitempty"`
}

// History keeps recent samples of devices and their tenants. Its zero value is ready for use.
type History struct {
	mu      sync.Mutex
	devices map[string]deviceHistory
}

type deviceHistory struct {
	points  []Point
	tenants map[string][]Point
}

// Run records a snapshot each [Period], until ctx ends.
func (h *History) Run(ctx context.Context, snapshot func() Snapshot) {
	sample := func() {
		h.Record(time.Now(), snapshot().Devices)
		h.Expire(time.Now())
	}
	sample()
	wait.Every(ctx, Period, sample)
}

// Record adds a point for each device and tenant, and drops the history of tenants that have left these devices.
func (h *History) Record(now time.Time, devices []Device) {
	extend := func(points []Point, p Point) []Point {
		p.Time = now.Unix()
		// Also drop points at or after the new one, which were recorded before the clock was set back.
		isStale := func(old Point) bool { return expired(old, now) || old.Time >= p.Time }
		return append(slices.DeleteFunc(points, isStale), p)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.devices == nil {
		h.devices = map[string]deviceHistory{}
	}
	for _, dev := range devices {
		before := h.devices[dev.ID]
		point := Point{Requested: *tenths(dev.ComputePercent)}
		if dev.Busy != nil {
			point.Used = tenths(float64(*dev.Busy))
		}
		after := deviceHistory{extend(before.points, point), map[string][]Point{}}
		for _, tenant := range dev.Tenants {
			if tenant.ID != "" {
				after.tenants[tenant.ID] = extend(before.tenants[tenant.ID], tenant.point())
			}
		}
		h.devices[dev.ID] = after
	}
}

func (t Tenant) point() Point {
	p := Point{Requested: *tenths(t.ComputePercent)}
	if t.ComputeUsedPercent != nil {
		p.Used = tenths(*t.ComputeUsedPercent)
	}
	if t.MemoryUsedBytes != nil && t.MemoryBytes > 0 {
		p.Memory = tenths(100 * float64(*t.MemoryUsedBytes) / float64(t.MemoryBytes))
	}
	return p
}

func tenths(value float64) *float64 { return new(math.Round(value*10) / 10) }

func expired(p Point, now time.Time) bool { return now.Sub(time.Unix(p.Time, 0)) > Retention }

// Expire drops the devices that have had no point for the whole [Retention].
func (h *History) Expire(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.devices, func(_ string, p deviceHistory) bool { return expired(p.points[len(p.points)-1], now) })
}

// Attach returns the snapshot with the history of each device and tenant filled in.
func (h *History) Attach(s Snapshot) Snapshot {
	plots := 1
	for _, dev := range s.Devices {
		plots += 1 + len(dev.Tenants)
	}
	limit := max(maxTotalPoints/plots, minPointsPerPlot)
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, dev := range s.Devices {
		known := h.devices[dev.ID]
		s.Devices[i].History = downsample(known.points, limit)
		for j, tenant := range dev.Tenants {
			dev.Tenants[j].History = downsample(known.tenants[tenant.ID], min(limit, maxTenantPoints))
		}
	}
	return s
}

// downsample returns a copy with at most limit points, evenly spaced from the first to the last.
func downsample(points []Point, limit int) []Point {
	if len(points) <= limit {
		return slices.Clone(points)
	}
	kept := make([]Point, limit)
	for i := range kept {
		kept[i] = points[i*(len(points)-1)/(limit-1)]
	}
	return kept
}
