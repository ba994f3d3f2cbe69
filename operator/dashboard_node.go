package operator

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
)

// The names of tenants that are shown only as a sum.
const (
	otherNamespaces = "(other namespaces)"
	outsideNomad    = "(outside Nomad)"
)

// addNode adds a node's devices and tenants to a snapshot. It names only the jobs in readable namespaces.
func addNode(s *dashboard.Snapshot, site *cluster.Site, stats nodeStats, readable func(namespace string) bool) {
	var members []*member
	addGroup := func(i int, group *cluster.Group) {
		b := groupBuilder{
			site: site, group: group, stats: stats.groups[group.GroupID], readable: readable,
			instances: site.Capacity.Instances[i] + len(group.Unhealthy),
		}
		b.describeMembers(max(site.Free.Instances[i], 0))
		if isSwapRegion(group) {
			members = append(members, b.joinSwapRegions(members)...)
		} else {
			members = append(members, b.members...)
		}
		b.addActiveTenants()
		b.addEndedTenants(stats.owners)
		s.Rows = append(s.Rows, b.rows...)
	}
	for _, swapRegions := range []bool{false, true} { // a region needs its GPU to be there first
		for i, group := range site.Groups {
			if isProratas(group) && isSwapRegion(group) == swapRegions {
				addGroup(i, group)
			}
		}
	}
	slices.SortStableFunc(members, byIndex)
	for _, m := range members {
		s.Devices = append(s.Devices, m.Device)
	}
}

func isProratas(group *cluster.Group) bool { return group.Shared() || len(group.UUIDs) > 0 }

// groupBuilder builds the dashboard's devices and rows for one Nomad device group.
type groupBuilder struct {
	site      *cluster.Site
	group     *cluster.Group
	instances int
	stats     groupStats
	readable  func(namespace string) bool

	members []*member
	rows    []dashboard.Row
}

func (b *groupBuilder) addActiveTenants() {
	var hidden []*cluster.Allocation
	for _, allocation := range b.site.Allocations {
		switch {
		case len(allocation.Instances[b.group.GroupID]) == 0:
		case b.readable(allocation.Job.Namespace):
			b.addAllocation(allocation)
		default:
			hidden = append(hidden, allocation)
		}
	}
	for _, m := range b.members {
		others, _ := b.partOf(m, hidden...) // nobody who sees only the sum can act on its errors
		b.addAggregate(m, otherNamespaces, others)
		b.addAggregate(m, outsideNomad, m.outside)
	}
}

// grantsOf returns the summaries of an allocation's active grants, as far as the stats have them.
func (b *groupBuilder) grantsOf(allocation *cluster.Allocation) (grants []grantsummary.Summary) {
	for _, id := range allocation.Instances[b.group.GroupID] {
		// The stats may still have the grant that held this share before.
		if summary, ok := b.stats.active[id]; ok && cmp.Or(summary.Allocation, allocation.ID) == allocation.ID {
			grants = append(grants, summary)
		}
	}
	return grants
}

// partOf returns what some allocations hold of a device, and their out-of-memory errors.
func (b *groupBuilder) partOf(m *member, allocations ...*cluster.Allocation) (sum grantsummary.Sum, oomErrors uint64) {
	if len(b.members) > 1 && !b.isWhole() { // a pool's share IDs are not tied to a device, but its grants are
		for _, allocation := range allocations {
			for _, grant := range b.grantsOf(allocation) {
				if slices.Contains(grant.UUIDs, m.uuid) {
					sum.Add(grant, m.uuid)
					oomErrors += grant.OOMErrors
				}
			}
		}
		return sum, oomErrors
	}
	if isSwapRegion(b.group) {
		return b.swappablePart(m, allocations)
	}
	var ids []string
	tenants := 0
	for _, allocation := range allocations {
		for i, id := range allocation.Instances[b.group.GroupID] {
			if !b.isWhole() || id == m.uuid {
				ids = append(ids, id)
				if i == 0 {
					tenants++
				}
			}
		}
	}
	sum = b.sizeOf(len(ids))
	sum.Tenants = tenants
	oomErrors = b.stats.addUsage(&sum, ids)
	return sum, oomErrors
}

func (m *member) addTenant(id, name string, sum grantsummary.Sum, oomErrors uint64) {
	tenant := dashboard.Tenant{
		ID: id, Name: name, Shares: sum.Shares,
		MemoryBytes: sum.MemoryLimitBytes, ComputePercent: sum.ComputeRequestPercent,
		MemoryUsedBytes: sum.MemoryUsedBytes, ComputeUsedPercent: sum.ComputeUsedPercent, Swap: sum.Swap,
	}
	if oomErrors > 0 {
		tenant.Notes = fmt.Sprint(oomErrors, " OOM")
	}
	m.Tenants = append(m.Tenants, tenant)
}

func (b *groupBuilder) addAggregate(m *member, name string, sum grantsummary.Sum) {
	if sum.Shares == 0 {
		return
	}
	m.addTenant("", name, sum, 0)
	id := m.ID + "/" + name
	if sum.Swap != nil {
		id += "/swap"
	}
	b.rows = append(b.rows, dashboard.Row{
		ID: id, Name: name, DeviceIDs: []string{m.ID},
		Aggregate: true, Members: sum.Tenants, Summary: sum.Summary(),
	})
}

// addAllocation adds a row for each of an allocation's grants. Without their summaries, as from an older plugin or a
// node that does not respond, it adds one row for the whole allocation.
func (b *groupBuilder) addAllocation(allocation *cluster.Allocation) {
	for _, m := range b.members {
		if part, oomErrors := b.partOf(m, allocation); part.Shares > 0 {
			m.addTenant(fmt.Sprintf("%.8s", allocation.ID), allocation.Job.String(), part, oomErrors)
		}
	}
	grants := b.grantsOf(allocation)
	for _, grant := range grants {
		row := b.rowOf(allocation, grant)
		if warning := b.stats.text(grant.ShareID, nomadkeys.StatWarning); warning != "" {
			row.Warnings = []string{warning}
		}
		b.rows = append(b.rows, row)
	}
	if len(grants) == 0 {
		b.rows = append(b.rows, b.rowOf(allocation, b.estimate(allocation.Instances[b.group.GroupID])))
	}
}

// estimate stands in for the summary of a grant on some share IDs.
func (b *groupBuilder) estimate(ids []string) (summary grantsummary.Summary) {
	if b.isWhole() {
		each := b.sizeOf(1)
		summary = each.Summary()
		summary.UUIDs, summary.Whole = ids, true
	} else {
		sum := b.sizeOf(len(ids))
		oomErrors := b.stats.addUsage(&sum, ids)
		summary = sum.Summary()
		summary.OOMErrors = oomErrors
	}
	summary.ShareID = slices.Min(ids)
	return summary
}

// deviceIDs returns the IDs of the members that a grant is on.
func (b *groupBuilder) deviceIDs(summary grantsummary.Summary) []string {
	ids := []string{}
	for _, m := range b.members {
		if len(b.members) == 1 || slices.Contains(summary.UUIDs, m.uuid) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// rowOf derives the ID from the allocation and the lowest share, so it is the same before the first stats arrive.
func (b *groupBuilder) rowOf(allocation *cluster.Allocation, summary grantsummary.Summary) dashboard.Row {
	summary.Allocation = allocation.ID
	share := sha256.Sum256([]byte(b.site.ID + "/" + b.group.Name + summary.ShareID))
	return dashboard.Row{
		ID:   fmt.Sprintf("%.8s-%.3x", allocation.ID, share),
		Name: allocation.Job.String(), Group: allocation.Group, DeviceIDs: b.deviceIDs(summary), Summary: summary,
		Failed: allocation.ClientStatus == nomad.AllocClientStatusFailed ||
			allocation.ClientStatus == nomad.AllocClientStatusLost,
	}
}

// endedGrants returns them newest first. The operator learns that an allocation has stopped a few seconds before the
// stats show that its grant has ended, and the tenant must not disappear in between.
func (b *groupBuilder) endedGrants(owners map[string]*cluster.Allocation) []grantsummary.Summary {
	ended := slices.Collect(maps.Values(b.stats.ended))
	for _, summary := range b.stats.active {
		owner := owners[summary.Grant]
		isOwner := func(allocation *cluster.Allocation) bool { return allocation.ID == owner.ID }
		if owner != nil && !slices.ContainsFunc(b.site.Allocations, isOwner) {
			summary.Ended, summary.EndReason = b.stats.sampled, "its allocation has stopped"
			ended = append(ended, summary)
		}
	}
	slices.SortFunc(ended, func(x, y grantsummary.Summary) int {
		return cmp.Or(y.Ended.Compare(x.Ended), strings.Compare(x.Grant, y.Grant))
	})
	return ended
}

func (b *groupBuilder) addEndedTenants(owners map[string]*cluster.Allocation) {
	for _, summary := range b.endedGrants(owners) {
		var row dashboard.Row
		switch allocation := owners[summary.Grant]; {
		case allocation == nil: // the job is not known, so the row has only what the node's stats show anyway
			row = dashboard.Row{
				ID: summary.Grant, Name: "(unknown job)", DeviceIDs: b.deviceIDs(summary), Summary: summary,
			}
		case b.readable(allocation.Job.Namespace):
			row = b.rowOf(allocation, summary)
		default:
			continue
		}
		switch i := slices.IndexFunc(b.rows, func(other dashboard.Row) bool { return other.ID == row.ID }); {
		case i < 0:
			b.rows = append(b.rows, row)
		case b.rows[i].Grant == "": // the task has ended, but its allocation has not
			b.rows[i] = row
		default: // a later grant of the same task has the ID
			row.ID = summary.Grant
			b.rows = append(b.rows, row)
		}
	}
}
