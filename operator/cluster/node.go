package cluster

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// MetaAddress is the node meta key for the address at which other gang members reach the node.
const MetaAddress = "prorata_address"

// hostName matches a host name or an IP address, and no character that is special in a template.
var hostName = regexp.MustCompile(`^[A-Za-z0-9._:-]{1,253}$`)

// Node holds a node's properties and capacity, without its allocations.
type Node struct {
	ID, Name                string
	Datacenter, Pool, Class string
	// Up is set if the node's status is ready, and Open if it is also eligible and not draining.
	Up, Open bool
	// Address is the one that gang members use to reach this node. Addresses are all that the node has.
	Address          string
	Addresses        []string
	Attributes, Meta map[string]string
	Drivers          map[string]bool
	HostVolumes      map[string]bool
	CoreMHz          int
	// Groups are sorted by device index. Capacity counts their healthy instances.
	Groups      []*Group
	Capacity    Room
	ModifyIndex uint64
}

// GroupID names a device group of a node.
type GroupID struct{ Vendor, Type, Name string }

// Resource returns the name by which jobs ask for any group of the kind.
func (id GroupID) Resource() string { return id.Vendor + "/" + id.Type }

// Group is a Nomad device group. One of prorata's has the shares of one GPU, or of a pool of identical GPUs. A
// GPU with a swap region is in two groups, which have the same name and different types.
type Group struct {
	GroupID
	Attributes map[string]*nomad.Attribute
	Unhealthy  map[string]bool
	// Problems has the health description of each unhealthy instance.
	Problems map[string]string
	// UUIDs lists the GPUs of a group that prorata offers undivided. Such a group has no shares.
	UUIDs []string

	// MIGProfile is empty unless the group is a MIG instance.
	MIGProfile string
	// instanceIDs is a comma-separated list, since a large cluster has millions.
	instanceIDs string

	// Card is zero for another plugin's devices.
	Card
	// Cards is the number of devices in the group. Pooled is set if the hypervisor chooses among them.
	Cards  int
	Pooled bool
	Index  int
	// Links has bit i set if a fast link, such as NVLink, joins the device to the one of index i.
	Links uint64
	// NUMANode and Ring are nil if the device has none. A ring is a set of linked NPU chips.
	NUMANode, Ring *int
}

// NewNode converts a Nomad node, and keeps only what placement needs.
func NewNode(from *nomad.Node) *Node {
	node := &Node{
		ID: from.ID, Name: from.Name, Datacenter: from.Datacenter, Pool: from.NodePool, Class: from.NodeClass,
		Up: from.Status == nomad.NodeStatusReady, Attributes: from.Attributes, Meta: from.Meta,
		Drivers: map[string]bool{}, HostVolumes: map[string]bool{}, ModifyIndex: from.ModifyIndex,
	}
	node.Open = node.Up && from.DrainStrategy == nil && from.SchedulingEligibility == nomad.NodeSchedulingEligible
	for name, driver := range from.Drivers {
		node.Drivers[name] = driver != nil && driver.Detected && driver.Healthy
	}
	for name := range from.HostVolumes {
		node.HostVolumes[name] = true
	}
	resources := cmp.Or(from.NodeResources, &nomad.NodeResources{})
	reserved := cmp.Or(from.ReservedResources, &nomad.NodeReservedResources{})
	node.CoreMHz = int(resources.Cpu.CpuShares) / max(int(resources.Cpu.TotalCpuCores), 1)
	node.Capacity.CPU = int(resources.Cpu.CpuShares) - int(reserved.Cpu.CpuShares)
	node.Capacity.MemoryMB = int(resources.Memory.MemoryMB) - int(reserved.Memory.MemoryMB)

	agent, _, _ := net.SplitHostPort(from.HTTPAddr)
	addresses := []string{from.Meta[MetaAddress], from.Attributes["unique.network.ip-address"], agent}
	for _, network := range withoutNils(resources.Networks) {
		addresses = append(addresses, network.IP)
	}
	node.Addresses = slices.DeleteFunc(addresses, func(address string) bool {
		return !hostName.MatchString(address)
	})
	node.Address = cmp.Or(cmp.Or(node.Addresses...), "unknown")

	healthy := map[*Group]int{}
	for _, devices := range withoutNils(resources.Devices) {
		group := newGroup(devices)
		node.Groups = append(node.Groups, group)
		healthy[group] = len(withoutNils(devices.Instances)) - len(group.Unhealthy)
	}
	slices.SortFunc(node.Groups, func(a, b *Group) int {
		return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Type, b.Type))
	})
	for _, group := range node.Groups {
		node.Capacity.Instances = append(node.Capacity.Instances, healthy[group])
	}
	return node
}

// withoutNils drops the entries that were null in JSON.
func withoutNils[T any](list []*T) []*T {
	return slices.DeleteFunc(slices.Clone(list), func(item *T) bool { return item == nil })
}

func newGroup(from *nomad.NodeDeviceResource) *Group {
	group := &Group{GroupID: GroupID{from.Vendor, from.Type, from.Name}, Attributes: from.Attributes}
	for _, instance := range withoutNils(from.Instances) {
		if !instance.Healthy && group.Unhealthy == nil {
			group.Unhealthy, group.Problems = map[string]bool{}, map[string]string{}
		}
		if !instance.Healthy {
			group.Unhealthy[instance.ID], group.Problems[instance.ID] = true, instance.HealthDescription
		}
	}
	attribute := func(name string) *nomad.Attribute { return cmp.Or(from.Attributes[name], &nomad.Attribute{}) }
	text := func(name string) string { return *cmp.Or(attribute(name).StringVal, new("")) }
	number := func(name string) int { return int(*cmp.Or(attribute(name).IntVal, new(int64(0)))) }
	optional := func(name string) *int {
		if attribute(name).IntVal == nil {
			return nil
		}
		return new(number(name))
	}
	group.Card = Card{
		Model:         text(nomadkeys.Model),
		Shares:        number(nomadkeys.Shares),
		ShareMiB:      number(nomadkeys.ShareMemory),
		TotalShares:   number(nomadkeys.TotalShares),
		TFLOPS:        *cmp.Or(attribute(nomadkeys.TFLOPS).FloatVal, new(0.0)),
		Counts:        text(nomadkeys.ShareCounts),
		CountsMiB:     text(nomadkeys.ShareCountsMemory),
		CountsCompute: text(nomadkeys.ShareCountsCompute),
	}
	if region := number(nomadkeys.MaxShares); region > 0 && group.Shared() {
		group.Swappable, group.GuaranteedShares, group.SwapShares = true, number(nomadkeys.GuaranteedShares), region
	} else if region := number(nomadkeys.SwapShares); region > 0 && group.Shared() {
		group.GuaranteedShares, group.SwapShares = group.Shares, region
	}
	group.Cards = max(number(nomadkeys.Devices), 1)
	group.Pooled = text(nomadkeys.Layout) == device.LayoutPooled
	if text(nomadkeys.Layout) == device.LayoutWhole {
		for _, instance := range withoutNils(from.Instances) {
			group.UUIDs = append(group.UUIDs, instance.ID)
		}
	}
	var ids []string
	for _, instance := range withoutNils(from.Instances) {
		ids = append(ids, instance.ID)
	}
	group.instanceIDs, group.MIGProfile = strings.Join(ids, ","), text(nomadkeys.MIGProfile)
	group.Index = number(nomadkeys.Index)
	group.NUMANode, group.Ring = optional(nomadkeys.NUMANode), optional(nomadkeys.Ring)
	for _, peer := range Numbers(text(nomadkeys.Links)) {
		group.Links |= 1 << uint(peer)
	}
	return group
}

// Numbers parses an attribute that is a comma-separated list of whole numbers.
func Numbers(list string) (numbers []int) {
	for word := range strings.SplitSeq(list, ",") {
		if n, err := strconv.Atoi(word); err == nil && n >= 0 {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
