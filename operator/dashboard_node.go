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

// A node with less free than Nomad's default task needs is counted as full.
const (
	minCPU      = 100
	minMemoryMB = 300
)

// The names of tenants that are shown only as a sum.
const (
	otherNamespaces = "(other namespaces)"
	outsideNomad    = "(outside Nomad)"
)

// addNode adds a node's devices and tenants to a snapshot. It names only the jobs in readable namespaces.
func addNode(s *dashboard.Snapshot, site *cluster.Site, stats nodeStats, readable func(namespace string) bool) {
	for i, group := range site.Groups {
		if !group.Shared() {
			continue
		}
		b := deviceBuilder{site: site, group: group, stats: stats.groups[group.GroupID], readable: readable}
		b.describe(i)
		b.addActiveTenants()
		b.addEndedTenants(stats.owners)
		b.explainStranded()
		s.Devices, s.Rows = append(s.Devices, b.device), append(s.Rows, b.rows...)
	}
}

// deviceBuilder builds the dashboard's device and rows for one Nomad device group.
type deviceBuilder struct {
	site     *cluster.Site
	group    *cluster.Group
	stats    groupStats
	readable func(namespace string) bool

	device dashboard.Device
	rows   []dashboard.Row
}

func (b *deviceBuilder) describe(index int) {
	site, group := b.site, b.group
	b.device = dashboard.Device{
		ID: site.ID + "/" + group.Name, Name: fmt.Sprintf("%d of %s", group.Index, site.Name), Model: group.Model,
		Label: fmt.Sprint("GPU ", group.Index), Node: site.Name,
		Shares:      site.Capacity.Instances[index] + len(group.Unhealthy),
		Free:        max(site.Free.Instances[index], 0),
		MemoryBytes: uint64(max(group.TotalShares, group.Shares)*group.ShareMiB*group.Cards) << 20,
		Tenants:     []dashboard.Tenant{},
	}
	d := &b.device
	if memory := group.Attributes[nomadkeys.Memory]; memory != nil && memory.IntVal != nil {
		d.MemoryBytes = uint64(*memory.IntVal) * uint64(group.Cards) << 20
	}
	if group.Counts != "" {
		d.Label = fmt.Sprint("NPU ", group.Index)
	}
	if group.Pooled {
		d.Name = fmt.Sprintf("pool of %d on %s", group.Cards, site.Name)
	}
	if group.Pooled || group.Cards > 1 {
		d.Label, d.Count = fmt.Sprint("pool of ", group.Cards), group.Cards
	}
	b.stats.addReadings(d)
	// The attributes are always known, while the stats have the reasons.
	if healthy := flagOf(group, nomadkeys.Healthy); healthy != nil && !*healthy {
		d.Unhealthy = cmp.Or(d.Unhealthy, "unhealthy")
	}
	if cordoned := flagOf(group, nomadkeys.Cordoned); cordoned != nil && *cordoned {
		d.Cordon = cmp.Or(d.Cordon, "cordoned")
	}
	if !site.Up {
		d.Unhealthy = "unhealthy: the node is down"
	}
}

func flagOf(group *cluster.Group, name string) *bool {
	return cmp.Or(group.Attributes[name], &nomad.Attribute{}).BoolVal
}

func (b *deviceBuilder) percent(shares int) float64 {
	return 100 * float64(shares) / float64(max(b.group.TotalShares, b.group.Shares))
}

func (b *deviceBuilder) addActiveTenants() {
	d := &b.device
	var held int
	var hidden []string
	for _, allocation := range b.site.Allocations {
		ids := allocation.Instances[b.group.GroupID]
		held += len(ids)
		if len(ids) > 0 && b.readable(allocation.Job.Namespace) {
			b.addAllocation(allocation, ids)
		} else {
			hidden = append(hidden, ids...)
		}
	}
	b.addAggregate(otherNamespaces, len(hidden), hidden)
	// On a healthy GPU that is not cordoned, the plugin withholds exactly the shares that were granted outside Nomad.
	if flagOf(b.group, nomadkeys.Healthy) != nil && d.Outage() == "" && !b.group.Pooled {
		outside := max(d.Shares-held-d.Free, 0)
		b.addAggregate(outsideNomad, outside, nil)
		held += outside
	}
	d.ComputePercent = b.percent(held) / float64(max(b.group.Cards, 1))
	d.Stranded = max(d.Shares-held-d.Free, 0)
	d.FreeMemoryBytes = uint64((d.Free+d.Stranded)*b.group.ShareMiB) << 20
}

// addTenant adds a tenant to the device, and returns its size and usage in the form of a summary.
func (b *deviceBuilder) addTenant(id, name string, shares int, shareIDs []string) grantsummary.Summary {
	tenant := dashboard.Tenant{
		ID: id, Name: name, Shares: float64(shares),
		MemoryBytes: uint64(shares*b.group.ShareMiB) << 20, ComputePercent: b.percent(shares),
	}
	oomErrors := b.stats.addTo(&tenant, shareIDs)
	b.device.Tenants = append(b.device.Tenants, tenant)
	return grantsummary.Summary{
		Shares: tenant.Shares, MemoryLimitBytes: tenant.MemoryBytes, MemoryUsedBytes: tenant.MemoryUsedBytes,
		ComputeRequestPercent: tenant.ComputePercent, ComputeUsedPercent: tenant.ComputeUsedPercent,
		OOMErrors: oomErrors,
	}
}

func (b *deviceBuilder) addAggregate(name string, shares int, shareIDs []string) {
	if shares == 0 {
		return
	}
	summary := b.addTenant("", name, shares, shareIDs)
	summary.OOMErrors = 0 // nobody who sees only the sum can act on them
	b.rows = append(b.rows, dashboard.Row{
		ID: b.device.ID + "/" + name, Name: name, DeviceIDs: []string{b.device.ID}, Aggregate: true, Summary: summary,
	})
}

// addAllocation adds a row for each of an allocation's grants. Without their summaries, as from an older plugin or a
// node that does not respond, it adds one row for the whole allocation.
func (b *deviceBuilder) addAllocation(allocation *cluster.Allocation, ids []string) {
	whole := b.addTenant(fmt.Sprintf("%.8s", allocation.ID), allocation.Job.String(), len(ids), ids)
	whole.ShareID = slices.Min(ids)
	before := len(b.rows)
	for _, id := range ids {
		// The stats may still have the grant that held this share before.
		if summary, ok := b.stats.active[id]; ok && cmp.Or(summary.Allocation, allocation.ID) == allocation.ID {
			row := b.rowOf(allocation, summary)
			if warning := b.stats.text(id, nomadkeys.StatWarning); warning != "" {
				row.Warnings = []string{warning}
			}
			b.rows = append(b.rows, row)
		}
	}
	if len(b.rows) == before {
		b.rows = append(b.rows, b.rowOf(allocation, whole))
	}
}

// rowOf derives the ID from the allocation and the lowest share, so it is the same before the first stats arrive.
func (b *deviceBuilder) rowOf(allocation *cluster.Allocation, summary grantsummary.Summary) dashboard.Row {
	summary.Allocation = allocation.ID
	return dashboard.Row{
		ID:   fmt.Sprintf("%.8s-%.3x", allocation.ID, sha256.Sum256([]byte(b.device.ID+summary.ShareID))),
		Name: allocation.Job.String(), Group: allocation.Group, DeviceIDs: []string{b.device.ID}, Summary: summary,
		Failed: allocation.ClientStatus == nomad.AllocClientStatusFailed ||
			allocation.ClientStatus == nomad.AllocClientStatusLost,
	}
}

// endedGrants returns them newest first. The operator learns that an allocation has stopped a few seconds before the
// stats show that its grant has ended, and the tenant must not disappear in between.
func (b *deviceBuilder) endedGrants(owners map[string]*cluster.Allocation) []grantsummary.Summary {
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

func (b *deviceBuilder) addEndedTenants(owners map[string]*cluster.Allocation) {
	for _, summary := range b.endedGrants(owners) {
		var row dashboard.Row
		switch allocation := owners[summary.Grant]; {
		case allocation == nil: // the job is not known, so the row has only what the node's stats show anyway
			row = dashboard.Row{
				ID: summary.Grant, Name: "(unknown job)", DeviceIDs: []string{b.device.ID}, Summary: summary,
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

func (b *deviceBuilder) explainStranded() {
	d, site := &b.device, b.site
	switch {
	case !site.Open:
		d.MarkUnavailable("the node is down, draining or ineligible")
	case d.Free > 0 && (site.Free.CPU < minCPU || site.Free.MemoryMB < minMemoryMB):
		d.MarkUnavailable("the node has no CPU or memory left")
	case d.Outage() != "":
		d.Problem = d.Outage()
	case d.Stranded > 0 && b.group.Pooled:
		d.Problem = "unhealthy, cordoned or in use outside Nomad"
	case d.Stranded > 0:
		d.Problem = "unhealthy"
	}
}
