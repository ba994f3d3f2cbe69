package operator

import (
	"cmp"
	"fmt"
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

// member is one of the dashboard's devices: a GPU, or a whole pool if the stats do not describe its GPUs.
type member struct {
	dashboard.Device
	// uuid is empty for a pool.
	uuid  string
	index int
	// outside is what tenants outside Nomad hold.
	outside grantsummary.Sum
}

// describeMembers takes the devices from the plugin's stats. Without them, as from an older plugin or a node that does
// not respond, it uses what Nomad's scheduler knows. free is how many of the group's instances Nomad can still place.
func (b *groupBuilder) describeMembers(free int) {
	capacities := b.stats.capacities
	switch {
	case len(capacities) == max(len(b.group.UUIDs), b.group.Cards):
		for key, capacity := range capacities {
			m := &member{dashboard.DeviceWith(capacity), capacity.UUID, capacity.Index, capacity.Outside}
			if isSwapRegion(b.group) {
				m.outside = capacity.Swap.Outside
			}
			b.stats.addReadings(&m.Device, key)
			b.members = append(b.members, m)
		}
		slices.SortFunc(b.members, byIndex)
		b.limitFree(free)
	case b.isWhole():
		for _, uuid := range b.group.UUIDs {
			b.members = append(b.members, b.wholeMember(uuid))
		}
	default:
		b.members = []*member{b.groupMember(free)}
	}
	for _, m := range b.members {
		m.ID, m.Node = b.site.ID+"/"+cmp.Or(m.uuid, b.group.Name), b.site.Name
		m.Model, m.UUID = cmp.Or(b.group.Model, b.group.Name), m.uuid
		if m.uuid != "" {
			m.Name += " of " + b.site.Name
		}
		b.applyState(&m.Device)
	}
}

func byIndex(a, b *member) int {
	return cmp.Or(cmp.Compare(a.index, b.index), strings.Compare(a.Label, b.Label))
}

func (b *groupBuilder) isWhole() bool { return len(b.group.UUIDs) > 0 }

// isHeld reports whether an allocation has one of the group's instances.
func (b *groupBuilder) isHeld(id string) bool {
	return slices.ContainsFunc(b.site.Allocations, func(allocation *cluster.Allocation) bool {
		return slices.Contains(allocation.Instances[b.group.GroupID], id)
	})
}

// limitFree takes off the shares that Nomad has given to an allocation that has no grant yet.
func (b *groupBuilder) limitFree(free int) {
	if isSwapRegion(b.group) {
		b.limitFreeSwappable(free)
		return
	}
	for _, m := range b.members {
		if m.Outage() != "" || b.groupOutage() {
			continue // its shares are stranded, and Nomad does not count them
		}
		kept := min(m.Free, free)
		if b.isWhole() && b.isHeld(m.uuid) {
			kept = 0
		}
		if taken := m.Free - kept; taken > 0 {
			m.FreeMemoryBytes -= min(uint64(taken)*b.shareBytes(), m.FreeMemoryBytes)
		}
		m.Free, free = kept, free-kept
	}
}

// wholeMember describes an undivided GPU, whose only instance has its UUID and says why it is unavailable.
func (b *groupBuilder) wholeMember(uuid string) *member {
	name := fmt.Sprintf("%.8s", strings.TrimPrefix(uuid, "GPU-"))
	m := &member{uuid: uuid, Device: dashboard.DeviceWith(grantsummary.Capacity{
		Name: name, Label: "GPU " + name, Shares: 1, MemoryBytes: b.shareBytes(),
	})}
	b.stats.addReadings(&m.Device, uuid)
	problem := b.group.Problems[uuid]
	switch {
	case problem == nomadkeys.ProblemWithheld:
		m.outside = b.sizeOf(1)
	case strings.HasPrefix(problem, "cordoned"):
		m.Cordon = problem
	case b.group.Unhealthy[uuid] && !b.hypervisorIsDown():
		m.Unhealthy = "unhealthy: " + problem
	}
	if b.isHeld(uuid) || m.outside.Shares > 0 {
		m.ComputePercent = 100
	} else {
		m.Free, m.FreeMemoryBytes = 1, m.MemoryBytes
	}
	return m
}

// groupMember describes a shared GPU, or a whole pool, by its share IDs.
func (b *groupBuilder) groupMember(free int) *member {
	group := b.group
	m := &member{uuid: group.Name, index: group.Index, Device: dashboard.DeviceWith(grantsummary.Capacity{
		Name: fmt.Sprint(group.Index), Label: fmt.Sprint("GPU ", group.Index),
		Shares: b.instances, Free: free, FreeMemoryBytes: uint64(free) * b.shareBytes(),
		MemoryBytes: uint64(group.Cards) * cmp.Or(b.deviceBytes(), uint64(b.totalShares())*b.shareBytes()),
	})}
	if group.Counts != "" {
		m.Label = fmt.Sprint("NPU ", group.Index)
	}
	if group.Pooled || group.Cards > 1 {
		m.uuid, m.Count, m.Label = "", group.Cards, fmt.Sprint("pool of ", group.Cards)
		m.Name = m.Label + " on " + b.site.Name
	}
	b.stats.addReadings(&m.Device, b.stats.deviceKeys()...)
	held := 0
	for _, allocation := range b.site.Allocations {
		held += len(allocation.Instances[group.GroupID])
	}
	if isSwapRegion(group) {
		b.describeSwapRegion(m, held)
		return m
	}
	// While all of a group's GPUs accept tenants, the plugin withholds exactly the shares in use outside Nomad.
	unavailable := max(m.Shares-held-free, 0)
	if b.onlyWithholds() {
		m.outside, held = b.sizeOf(unavailable), held+unavailable
	} else if unavailable > 0 {
		m.Stranded, m.Problem = unavailable, "unhealthy, cordoned or in use outside Nomad"
	}
	m.ComputePercent = b.sizeOf(held).ComputeRequestPercent / float64(max(group.Cards, 1))
	return m
}

func (b *groupBuilder) onlyWithholds() bool {
	for id := range b.group.Unhealthy {
		if b.group.Problems[id] != nomadkeys.ProblemWithheld {
			return false
		}
	}
	return true
}

func (b *groupBuilder) hypervisorIsDown() bool {
	for _, problem := range b.group.Problems {
		return strings.HasPrefix(problem, nomadkeys.ProblemUnreachable) // all instances then have this problem
	}
	return false
}

// hasFlag reports whether the group has a boolean attribute with this value.
func (b *groupBuilder) hasFlag(name string, value bool) bool {
	flag := cmp.Or(b.group.Attributes[name], &nomad.Attribute{}).BoolVal
	return flag != nil && *flag == value
}

// groupOutage reports whether the plugin offers none of the group's devices.
func (b *groupBuilder) groupOutage() bool {
	return b.hypervisorIsDown() || b.hasFlag(nomadkeys.Healthy, false) || b.hasFlag(nomadkeys.Cordoned, true)
}

// applyState adds what Nomad knows of the node and of the whole group, which may be newer than the stats.
func (b *groupBuilder) applyState(d *dashboard.Device) {
	site := b.site
	switch {
	case !site.Up:
		d.Offline = "the node is down"
	case b.hypervisorIsDown():
		d.Offline = "the hypervisor is not responding"
	case b.hasFlag(nomadkeys.Healthy, false):
		d.Unhealthy, d.UnhealthyCount = cmp.Or(d.Unhealthy, "unhealthy"), d.Count
	}
	if b.hasFlag(nomadkeys.Cordoned, true) {
		d.Cordon, d.CordonedCount = cmp.Or(d.Cordon, "cordoned"), d.Count
	}
	switch {
	case d.Offline != "":
		d.MarkUnavailable(d.Offline)
	case !site.Open:
		d.MarkUnavailable("the node is draining or ineligible")
	case d.Outage() != "" && (d.Count <= 1 || b.groupOutage()):
		d.MarkUnavailable(d.Outage())
	case d.Free+d.Swap.Free > 0 && (site.Free.CPU < minCPU || site.Free.MemoryMB < minMemoryMB):
		d.MarkUnavailable("the node has no CPU or memory left")
	case d.Outage() != "": // the rest of the pool accepts tenants
		d.Problem = d.Outage()
	}
}

// deviceBytes is zero if the plugin does not publish a device's memory.
func (b *groupBuilder) deviceBytes() uint64 {
	memory := cmp.Or(b.group.Attributes[nomadkeys.Memory], &nomad.Attribute{}).IntVal
	return uint64(*cmp.Or(memory, new(int64(0)))) << 20
}

// An undivided GPU is one share.

func (b *groupBuilder) shareBytes() uint64 {
	return cmp.Or(uint64(b.group.ShareMiB)<<20, b.deviceBytes())
}

func (b *groupBuilder) totalShares() int {
	if isSwapRegion(b.group) { // it may offer more shares than its GPU has
		return max(b.group.TotalShares, 1)
	}
	return max(b.group.TotalShares, b.group.Shares, 1)
}

// sizeOf returns the size of a tenant with so many shares.
func (b *groupBuilder) sizeOf(shares int) grantsummary.Sum {
	guaranteed := float64(shares) / b.swapFactor()
	sum := grantsummary.Sum{
		Tenants: min(shares, 1), Shares: guaranteed, MemoryLimitBytes: uint64(shares) * b.shareBytes(),
		ComputeRequestPercent: 100 * guaranteed / float64(b.totalShares()),
	}
	if isSwapRegion(b.group) {
		sum.Swap = &grantsummary.Swap{Shares: float64(shares), Factor: b.swapFactor()}
	}
	return sum
}
