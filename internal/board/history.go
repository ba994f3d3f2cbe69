package board

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// Half an hour is kept.
const (
	pointPeriod = 5 * time.Second
	mostPoints  = 360
)

// Point is a card's compute at one moment, in percent.
type Point struct {
	Time      int64   `json:"time"`
	Requested float64 `json:"requested"`
	Used      *int    `json:"used,omitempty"`
}

// History remembers the recent past of a host's devices. Its zero value is ready for use.
type History struct {
	mu     sync.Mutex
	points map[string][]Point
}

// Run records until ctx ends.
func (h *History) Run(ctx context.Context, status func() api.Status) {
	for {
		h.record(time.Now(), status().Devices)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pointPeriod):
		}
	}
}

func (h *History) record(now time.Time, devices []api.Device) {
	h.mu.Lock()
	defer h.mu.Unlock()
	points := map[string][]Point{}
	for _, d := range devices {
		past := h.points[d.UUID]
		points[d.UUID] = append(past[max(len(past)+1-mostPoints, 0):],
			Point{now.Unix(), d.Capacity().ComputePercent() - d.FreeComputePercent, d.Reading.UtilizationPercent})
	}
	h.points = points
}

// Added returns a board whose cards have their history.
func (h *History) Added(b Board) Board {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range b.Cards {
		b.Cards[i].History = slices.Clone(h.points[b.Cards[i].ID])
	}
	return b
}
