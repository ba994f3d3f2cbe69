package enforcer

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// A kill is shown for killRetention, unless maxKills others come after it.
const (
	killRetention = time.Hour
	maxKills      = 256
)

// History is what the enforcer has done. It is never changed once it is published.
type History struct {
	// Counts are by device.
	Counts map[string]Counts
	kills  []kill
}

// Counts are the violations that were found on a device, and the processes that were killed.
type Counts struct{ Breaches, Kills uint64 }

type kill struct {
	violation api.Breach
	at        time.Time
}

// RecentKills returns the violations that have led to a kill in the last hour, oldest first.
func (h History) RecentKills(now time.Time) (violations []api.Breach) {
	for _, k := range h.kills {
		if now.Sub(k.at) < killRetention {
			violations = append(violations, k.violation)
		}
	}
	return violations
}

// history publishes a [History] by copy on write.
type history struct {
	mu      sync.Mutex // held by writers
	current atomic.Pointer[History]
}

func (h *history) load() History {
	if current := h.current.Load(); current != nil {
		return *current
	}
	return History{Counts: map[string]Counts{}}
}

func (h *history) add(now time.Time, b api.Breach) {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := h.load()
	next.Counts = maps.Clone(next.Counts)
	before := next.Counts[b.DeviceUUID]
	next.Counts[b.DeviceUUID] = Counts{before.Breaches + 1, before.Kills + uint64(len(b.KilledPIDs))}
	if len(b.KilledPIDs) > 0 {
		kept := next.kills[max(len(next.kills)+1-maxKills, 0):]
		next.kills = append(slices.Clip(kept), kill{b, now})
	}
	h.current.Store(&next)
}
