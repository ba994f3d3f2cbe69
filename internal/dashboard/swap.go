package dashboard

import (
	"fmt"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// A tenant counts as slowed by swapping if it waited for more than slowedPart of its last slowedSamples, which span a
// minute. Busy tenants that have long time slices wait most of the time, on a GPU that is not thrashing.
const (
	slowedPart    = 0.25
	slowedSamples = 13
)

// HasSwapRegion reports whether a part of the device is set aside for swappable tenants.
func (d *Device) HasSwapRegion() bool { return d.Swap.Shares > 0 }

// SwapMemory returns the sum of the hosts' swapMemory. The devices of one host all report the same.
func (s Snapshot) SwapMemory() (sum api.HostSwap) {
	counted := map[string]bool{}
	for _, dev := range s.Devices {
		if host := dev.Swap.HostMemory; host.LimitBytes > 0 && !counted[dev.nodeID()] {
			counted[dev.nodeID()] = true
			sum.LimitBytes += host.LimitBytes
			sum.UsedBytes += host.UsedBytes
		}
	}
	return sum
}

// nodeID is empty on a host's own dashboard. A node's name need not be unique.
func (d *Device) nodeID() string {
	if d.Node == "" {
		return ""
	}
	id, _, _ := strings.Cut(d.ID, "/")
	return id
}

// AddThrashingNotes warns of each of a cluster's devices that is thrashing. A host's status has its own warnings.
func (s *Snapshot) AddThrashingNotes() {
	for _, dev := range s.Devices {
		if dev.Swap.Thrashing {
			s.Notes = append(s.Notes, fmt.Sprintf("%s of node %s is thrashing: it spent %.0f%% of the last minute "+
				"swapping; lower its swap factor, or give its busiest tenants guaranteed shares",
				dev.Label, dev.Node, dev.Swap.SwappingPercent))
		}
	}
}

// swapCondition returns the kind of condition for a swappable tenant's state. It is empty while all is on the GPU.
func (r Row) swapCondition() string {
	if r.Swap == nil || r.Aggregate {
		return ""
	}
	switch r.Swap.State {
	case api.SwapLeaving:
		return "swapping_out"
	case api.SwapOut:
		return "swapped_out"
	case api.SwapWaiting:
		return "swap_waiting"
	case api.SwapEntering:
		return "swapping_in"
	}
	return ""
}

// waitSample is a swappable tenant's total wait at one moment. It is not part of a sample, which all tenants pay for.
type waitSample struct {
	at      time.Time
	seconds float64
}

func (s *series) addWait(now time.Time, seconds float64) {
	s.waits = append(s.waits[max(len(s.waits)+1-slowedSamples, 0):], waitSample{now, seconds})
}

// slowedBySwapping reports whether a row's tenant has spent much of the last minute waiting for GPU memory.
func (h *History) slowedBySwapping(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.series[seriesKey{tenant: id}]
	if s == nil || len(s.waits) == 0 {
		return false
	}
	first, last := s.waits[0], s.waits[len(s.waits)-1]
	// One long swap-in at the start of a short history is no pattern.
	return last.seconds-first.seconds > slowedPart*max(last.at.Sub(first.at), time.Minute).Seconds()
}
