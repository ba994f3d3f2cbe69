package grantsummary

import (
	"cmp"

	"github.com/prorata-gpu/prorata/api"
)

// Swap is what a swappable grant has beyond its [Summary], or what a [Sum] of such grants has. Amounts are per device.
type Swap struct {
	// Shares is its size in swappable shares. It is charged for those divided by Factor.
	Shares float64 `json:"shares"`
	Factor float64 `json:"factor,omitempty"`
	// RegionShares is the size of its swap region.
	RegionShares int `json:"region_shares,omitempty"`
	// ExceedsRegion means that it needed more memory than the region has, so guaranteed shares are recommended.
	ExceedsRegion bool `json:"exceeds_region,omitempty"`
	api.SwapHistory

	// State is empty, and the amounts are zero, for a grant that has ended or has not been reported.
	State api.SwapState `json:"state,omitempty"`
	api.HoldingSwap
}

// SwapOf returns the current state of a grant on one device. It is nil unless the grant is swappable.
func SwapOf(grant api.Grant, h api.Holding) *Swap {
	if h.Swap == nil {
		return nil
	}
	s := &Swap{HoldingSwap: *h.Swap}
	if h.Swap.GuaranteedBytes > 0 {
		s.Shares = h.Shares * float64(h.MemoryBytes) / float64(h.Swap.GuaranteedBytes)
	}
	if now := grant.Swap; now != nil {
		s.State = now.State
		s.SwapHistory = api.SwapHistory{SwapIns: now.SwapIns, SwapOuts: now.SwapOuts, WaitSeconds: now.WaitSeconds}
	}
	return s
}

// withStatus returns what a grant's history says, which may be nil, with the state of its fullest device.
func (s *Swap) withStatus(grant api.Grant) *Swap {
	var fullest api.Holding
	for _, h := range grant.Devices {
		if h.MemoryUsedBytes >= fullest.MemoryUsedBytes {
			fullest = h
		}
	}
	now := SwapOf(grant, fullest)
	if now == nil || s == nil {
		return cmp.Or(now, s)
	}
	updated := *s
	updated.State, updated.HoldingSwap = now.State, now.HoldingSwap
	updated.Update(now.SwapHistory)
	return &updated
}

// plus returns the sum of two, either of which may be nil. It has a state only if it is of one grant.
func (s *Swap) plus(other *Swap) *Swap {
	if s == nil || other == nil {
		return cmp.Or(s, other)
	}
	return &Swap{
		Shares: s.Shares + other.Shares,
		SwapHistory: api.SwapHistory{
			SwapIns: s.SwapIns + other.SwapIns, SwapOuts: s.SwapOuts + other.SwapOuts,
			WaitSeconds: s.WaitSeconds + other.WaitSeconds,
		},
		HoldingSwap: api.HoldingSwap{
			GuaranteedBytes:  s.GuaranteedBytes + other.GuaranteedBytes,
			ResidentBytes:    s.ResidentBytes + other.ResidentBytes,
			SwappedBytes:     s.SwappedBytes + other.SwappedBytes,
			UnswappableBytes: s.UnswappableBytes + other.UnswappableBytes,
		},
	}
}

// SwapRegion is the use of a device's swap region.
type SwapRegion struct {
	// Shares is how many swappable shares are on offer, and Free how many of them can still be granted.
	Shares int `json:"shares"`
	Free   int `json:"free"`
	// GrantedBytes, the sum of the memory limits, may be more than SizeBytes.
	SizeBytes    uint64 `json:"size_bytes"`
	GrantedBytes uint64 `json:"granted_bytes"`
	// Measured is false if the rest is not known, as on a cluster's node that has no stats.
	Measured        bool    `json:"measured"`
	ResidentBytes   uint64  `json:"resident_bytes"`
	SwappedBytes    uint64  `json:"swapped_bytes"`
	SwappingPercent float64 `json:"swapping_percent"`
	Thrashing       bool    `json:"thrashing,omitempty"`
	// HostMemory is the swapMemory of the device's host, which all of the host's regions share.
	HostMemory api.HostSwap `json:"host_memory,omitzero"`
	// Outside is the sum of the region's grants that are not Nomad's.
	Outside Sum `json:"outside,omitzero"`
}

// addSwapRegion adds a device's swap region, and the compute requests of its tenants.
func (c *Capacity) addSwapRegion(d api.Device, status api.Status) {
	use := d.SwapUse
	c.Swap = SwapRegion{
		Shares: d.Swap.Offered, Free: use.FreeShares, SizeBytes: d.SwapRegionBytes(), GrantedBytes: use.GrantedBytes,
		Measured: true, ResidentBytes: use.ResidentBytes, SwappedBytes: use.SwappedBytes,
		SwappingPercent: use.SwappingPercent, Thrashing: use.Thrashing,
	}
	if status.SwapMemory != nil {
		c.Swap.HostMemory = *status.SwapMemory
	}
	for _, grant := range status.Grants {
		for _, h := range grant.Devices {
			if grant.Swappable && h.UUID == d.UUID {
				c.ComputePercent += h.ComputePercent
			}
		}
	}
}
