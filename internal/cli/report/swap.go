package report

import (
	"cmp"
	"fmt"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

// OnlySwappable stands for the guaranteed shares of a device whose swap region has left it none.
const OnlySwappable = "only swappable"

// swapRegions adds a table of a host's swap regions, if it has any.
func (p *Page) swapRegions(status api.Status) {
	titled := false
	for _, d := range status.Devices {
		if d.SwapUse == nil {
			continue
		}
		if !titled {
			titled = true
			p.Row()
			p.Row(append([]any{"DEVICE", "SWAP RESOURCE"}, SwapRegionTitles()...)...)
		}
		region := grantsummary.CapacityOf(d, status).Swap
		p.Row(append([]any{d.Label(), d.Swap.Resource}, SwapRegionCells(region)...)...)
	}
	if status.SwapMemory != nil {
		p.Row(SwapMemory(*status.SwapMemory))
	}
}

// SwapRegionTitles returns the titles of [SwapRegionCells].
func SwapRegionTitles() []any {
	return []any{"FREE SHARES", "SWAP REGION", "GRANTED", "RESIDENT", "SWAPPED OUT", "TIME SWAPPING"}
}

// SwapRegionCells describes a swap region in a table.
func SwapRegionCells(r grantsummary.SwapRegion) []any {
	cells := []any{
		fmt.Sprintf("%d of %d", r.Free, r.Shares), bytesize.Format(r.SizeBytes), bytesize.Format(r.GrantedBytes),
	}
	if !r.Measured {
		return append(cells, "?", "?", "?")
	}
	return append(cells, bytesize.Format(r.ResidentBytes), bytesize.Format(r.SwappedBytes), timeSwapping(r))
}

func timeSwapping(r grantsummary.SwapRegion) string {
	if r.Thrashing {
		return percent(r.SwappingPercent) + ", thrashing"
	}
	return percent(r.SwappingPercent)
}

// SwapMemory returns a line about the host RAM for swapped-out tenants.
func SwapMemory(host api.HostSwap) string {
	return fmt.Sprintf("Host RAM for swapping (swapMemory): %s of %s in use.",
		bytesize.Format(host.UsedBytes), bytesize.Format(host.LimitBytes))
}

// swappableGrants adds a table of where each swappable tenant's memory is, if there are any.
func (p *Page) swappableGrants(grants []api.Grant, labels map[string]string) {
	titled := false
	for _, grant := range grants {
		for _, h := range grant.Devices {
			swap := grantsummary.SwapOf(grant, h)
			if swap == nil {
				continue
			}
			if !titled {
				titled = true
				p.Row()
				p.Row(append(append([]any{"GRANT", "DEVICE"}, SwapTitles()...), "TENANT")...)
			}
			cells := []any{grant.ID, cmp.Or(labels[h.UUID], "missing")}
			p.Row(append(append(cells, SwapCells(*swap)...), tenant(grant))...)
		}
	}
}

// SwapTitles returns the titles of [SwapCells].
func SwapTitles() []any { return []any{"SWAP STATE", "RESIDENT", "SWAPPED OUT", "SWAP-INS", "WAITED"} }

// SwapCells describes a swappable tenant, or a sum of several, in a table.
func SwapCells(s grantsummary.Swap) []any {
	if s.GuaranteedBytes == 0 { // its node has not reported it
		return []any{"?", "?", "?", "?", "?"}
	}
	return []any{
		cmp.Or(s.State, "-"), bytesize.Format(s.ResidentBytes), bytesize.Format(s.SwappedBytes),
		s.SwapIns, seconds(s.WaitSeconds),
	}
}

func seconds(value float64) string { return fmt.Sprintf("%.1f s", value) }
