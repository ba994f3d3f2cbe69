package dashboard

import (
	"fmt"
	"strings"

	"github.com/prorata-gpu/prorata/api"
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
				"swapping, because its busy tenants do not fit in its swap region together; "+
				"move one to another GPU, or to guaranteed shares", dev.Label, dev.Node, dev.Swap.SwappingPercent))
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
