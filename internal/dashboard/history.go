package dashboard

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// Period is the least time between two points.
	Period = 5 * time.Second
	// Span is how long they are kept.
	Span = 30 * time.Minute

	// A tenant's plots are small. Those of a large board are thinned, so that together they have about
	// mostPoints, but never below leastPoints each.
	tenantPoints = 60
	mostPoints   = 20000
	leastPoints  = 4
)

// Point is a card or a tenant at one moment. Its use is nil where it was not known.
type Point struct {
	Time int64 `json:"time"`
	// Requested and Used are compute, in percent of a device.
	Requested float64  `json:"requested"`
	Used      *float64 `json:"used,omitempty"`
	// Memory is a tenant's, in percent of its limit.
	Memory *float64 `json:"memory,omitempty"`
}

// History remembers the recent past of cards and their tenants. Its zero value is ready for use.
type History struct {
	mu    sync.Mutex
	cards map[string]past
}

type past struct {
	points  []Point
	tenants map[string][]Point
}

// Run records a board until ctx ends.
func (h *History) Run(ctx context.Context, look func() Board) {
	for {
		h.Record(time.Now(), look().Cards)
		h.Expire(time.Now())
		select {
		case <-ctx.Done():
			return
		case <-time.After(Period):
		}
	}
}

// Record adds a point to some cards and their tenants, and forgets the tenants that have left them.
func (h *History) Record(now time.Time, cards []Card) {
	extend := func(points []Point, p Point) []Point {
		p.Time = now.Unix()
		// Points that are not earlier are from before the clock was set back.
		return append(slices.DeleteFunc(points, func(old Point) bool { return expired(old, now) || old.Time >= p.Time }), p)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cards == nil {
		h.cards = map[string]past{}
	}
	for _, card := range cards {
		before, point := h.cards[card.ID], Point{Requested: *tenths(card.ComputePercent)}
		if card.Busy != nil {
			point.Used = tenths(float64(*card.Busy))
		}
		after := past{extend(before.points, point), map[string][]Point{}}
		for _, tenant := range card.Tenants {
			if tenant.ID != "" {
				after.tenants[tenant.ID] = extend(before.tenants[tenant.ID], tenant.point())
			}
		}
		h.cards[card.ID] = after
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

func tenths(figure float64) *float64 { return new(math.Round(figure*10) / 10) }

func expired(p Point, now time.Time) bool { return now.Sub(time.Unix(p.Time, 0)) > Span }

// Expire forgets the cards that have had no point for the whole span.
func (h *History) Expire(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.cards, func(_ string, p past) bool { return expired(p.points[len(p.points)-1], now) })
}

// Added returns a board whose cards and tenants have their history.
func (h *History) Added(b Board) Board {
	plots := 1
	for _, card := range b.Cards {
		plots += 1 + len(card.Tenants)
	}
	most := max(mostPoints/plots, leastPoints)
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, card := range b.Cards {
		known := h.cards[card.ID]
		b.Cards[i].History = thin(known.points, most)
		for j, tenant := range card.Tenants {
			card.Tenants[j].History = thin(known.tenants[tenant.ID], min(most, tenantPoints))
		}
	}
	return b
}

// thin returns a copy with at most so many points, evenly spread from the first to the last.
func thin(points []Point, most int) []Point {
	if len(points) <= most {
		return slices.Clone(points)
	}
	kept := make([]Point, most)
	for i := range kept {
		kept[i] = points[i*(len(points)-1)/(most-1)]
	}
	return kept
}
