package operator

import (
	"cmp"
	"math"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/grantsummary"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
)

// To Nomad, a GPU's swap region is a device group of its own. The dashboard shows the GPU once, with both.

func isSwapRegion(group *cluster.Group) bool { return group.Attributes[nomadkeys.SwapFactor] != nil }

// swapFactor is 1 for a group of guaranteed shares.
func (b *groupBuilder) swapFactor() float64 {
	factor := cmp.Or(b.group.Attributes[nomadkeys.SwapFactor], &nomad.Attribute{}).FloatVal
	return max(*cmp.Or(factor, new(1.0)), 1)
}

// limitFreeSwappable is limitFree for a group of swap regions.
func (b *groupBuilder) limitFreeSwappable(free int) {
	for _, m := range b.members {
		if m.Outage() == "" {
			m.Swap.Free = min(m.Swap.Free, free)
			free -= m.Swap.Free
		}
	}
}

// describeSwapRegion makes a member that has no stats into a swap region, of which held shares are Nomad's. Its
// unavailable shares say nothing of tenants outside Nomad, because unswappable memory also withholds some.
func (b *groupBuilder) describeSwapRegion(m *member, held int) {
	m.Swap = grantsummary.SwapRegion{
		Shares: m.Shares, Free: m.Free, GrantedBytes: uint64(held) * b.shareBytes(),
		SizeBytes: uint64(math.Round(float64(m.Shares)/b.swapFactor())) * b.shareBytes(),
	}
	m.Shares, m.Free, m.FreeMemoryBytes = 0, 0, 0
	m.ComputePercent = b.sizeOf(held).ComputeRequestPercent / float64(max(b.group.Cards, 1))
}

// swappablePart is partOf for a group that is shown as one swap region.
func (b *groupBuilder) swappablePart(m *member, allocations []*cluster.Allocation) (sum grantsummary.Sum, oom uint64) {
	for _, allocation := range allocations {
		grants := b.grantsOf(allocation)
		if len(grants) == 0 {
			grants = append(grants, b.estimate(allocation.Instances[b.group.GroupID]))
		}
		for _, grant := range grants {
			grant.UUIDs = []string{m.uuid}
			sum.Add(grant, m.uuid)
			oom += grant.OOMErrors
		}
	}
	return sum, oom
}

// joinSwapRegions moves each of the group's regions to the member that has its GPU's guaranteed shares, and has the
// group's tenants added there. It returns the regions that are all there is of their GPU.
func (b *groupBuilder) joinSwapRegions(ordinary []*member) (alone []*member) {
	for i, region := range b.members {
		at := slices.IndexFunc(ordinary, func(m *member) bool {
			return m.uuid == region.uuid && m.index == region.index && m.Count == region.Count
		})
		if at < 0 {
			alone = append(alone, region)
			continue
		}
		m := ordinary[at]
		if !m.Swap.Measured { // the stats count the compute of both kinds of tenant
			m.ComputePercent += region.ComputePercent
		}
		m.Swap, m.Problem = region.Swap, cmp.Or(m.Problem, region.Problem)
		m.outside = region.outside // the ordinary group has added its own
		b.members[i] = m
	}
	return alone
}
