package grantsummary

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// Capacity is what the grants have left of one device, whatever its health. Nomad knows only the total of a pool, and
// cannot tell why a share is unavailable, so the cluster's dashboard needs this to agree with the host's.
type Capacity struct {
	UUID string `json:"uuid"`
	// Name is the device's index, and Label the same with its kind, such as "GPU 0".
	Name   string `json:"name"`
	Label  string `json:"label"`
	Index  int    `json:"index"`
	Shares int    `json:"shares"`
	Free   int    `json:"free"`
	// Stranded shares have only their memory or only their compute left, and Shortage says why.
	Stranded int    `json:"stranded,omitempty"`
	Shortage string `json:"shortage,omitempty"`

	MemoryBytes     uint64 `json:"memory_bytes"`
	FreeMemoryBytes uint64 `json:"free_memory_bytes"`
	// ComputePercent is the sum of the compute requests.
	ComputePercent float64 `json:"compute_percent"`
	TimeSliced     bool    `json:"time_sliced,omitempty"`
	// Outside is the sum of the device's grants that are not Nomad's.
	Outside Sum `json:"outside,omitzero"`
	// Swap is zero unless the device has a swap region. Of the fields above, only MemoryBytes and ComputePercent
	// include the region.
	Swap SwapRegion `json:"swap,omitzero"`
}

// CapacityOf returns the capacity of one of a host's devices, apart from Outside.
func CapacityOf(d api.Device, status api.Status) Capacity {
	c := Capacity{
		UUID: d.UUID, Name: d.Label(), Label: "GPU " + d.Label(), Index: d.Index, Shares: d.Shares, Free: d.FreeShares,
		MemoryBytes: d.MemoryBytes, FreeMemoryBytes: d.FreeMemoryBytes, TimeSliced: d.Arbitrated,
	}
	if d.Kind != "" {
		c.Label = fmt.Sprint(strings.ToUpper(d.Kind), " ", d.Index)
	}
	if d.SwapUse != nil {
		c.addSwapRegion(d, status)
	}
	if d.Shares == 0 {
		return c
	}
	c.ComputePercent += d.Capacity().ComputePercent() - d.FreeComputePercent
	memory := min(int(d.FreeMemoryBytes/max(d.ShareBytes, 1)), d.Shares)
	compute := int(math.Floor(d.FreeComputePercent*float64(d.TotalShares())/100 + 1e-6))
	c.Stranded = max(memory, compute, d.FreeShares) - d.FreeShares
	switch {
	case c.Stranded == 0:
	case memory > compute:
		c.Shortage = "more memory is left than compute"
	case d.ForeignBytes > 0:
		c.Shortage = "unmanaged processes hold " + bytesize.Format(d.ForeignBytes) + " of its memory"
	default:
		c.Shortage = "more compute is left than memory"
	}
	return c
}

// Sum is the total of several tenants on one device.
type Sum struct {
	// Tenants counts a tenant of several devices only on its first, so that sums can be added up.
	Tenants               int     `json:"tenants"`
	Shares                float64 `json:"shares"`
	MemoryLimitBytes      uint64  `json:"memory_limit_bytes"`
	ComputeRequestPercent float64 `json:"compute_request_percent"`
	// The usage is that of the tenants for which it is known, and nil if there are none.
	MemoryUsedBytes    *uint64  `json:"memory_used_bytes,omitempty"`
	ComputeUsedPercent *float64 `json:"compute_used_percent,omitempty"`
	// Swap is set if the tenants are swappable.
	Swap *Swap `json:"swap,omitempty"`
}

// Add adds a grant's part of a device, if it has one.
func (sum *Sum) Add(s Summary, uuid string) {
	position := slices.Index(s.UUIDs, uuid)
	if position < 0 {
		return
	}
	if position == 0 {
		sum.Tenants++
	}
	sum.Shares += s.Shares
	sum.MemoryLimitBytes += s.MemoryLimitBytes
	sum.ComputeRequestPercent += s.ComputeRequestPercent
	sum.Swap = sum.Swap.plus(s.Swap)
	sum.AddUsage(s.MemoryUsedBytes, s.ComputeUsedPercent)
}

// AddUsage adds the values that are not nil.
func (sum *Sum) AddUsage(memoryBytes *uint64, computePercent *float64) {
	sum.MemoryUsedBytes = addKnown(sum.MemoryUsedBytes, memoryBytes)
	sum.ComputeUsedPercent = addKnown(sum.ComputeUsedPercent, computePercent)
}

// Summary presents the sum as if it were one grant.
func (sum *Sum) Summary() Summary {
	return Summary{
		Shares: sum.Shares, MemoryLimitBytes: sum.MemoryLimitBytes, ComputeRequestPercent: sum.ComputeRequestPercent,
		MemoryUsedBytes: sum.MemoryUsedBytes, ComputeUsedPercent: sum.ComputeUsedPercent, Swap: sum.Swap,
	}
}

func addKnown[N uint64 | float64](sum, more *N) *N {
	switch {
	case more == nil:
		return sum
	case sum == nil:
		return more
	}
	return new(*sum + *more)
}
