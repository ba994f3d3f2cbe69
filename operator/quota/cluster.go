package quota

import (
	"slices"
	"time"
)

// Cluster is the input of a pass, which does not change it. A node is known by its index, and a device by its index
// in its node.
type Cluster struct {
	Nodes     []Node
	Workloads []*Workload
}

// Node is what a node has free. That leaves out what any allocation holds, even one that is leaving.
type Node struct {
	// Open is set if the node accepts allocations.
	Open bool
	// CPU and CoreMHz are in MHz.
	CPU, CoreMHz, MemoryMB int
	// Devices beyond the first 64 are counted, and never chosen.
	Devices []Device
}

// Device is a Nomad device group: the shares of one GPU, or those of a pool, or some whole GPUs.
type Device struct {
	Kind
	// Free is a number of instances.
	Free int
	// Pool is the number of GPUs whose shares the group mixes, so that nobody here knows which GPU an allocation is
	// on. It is zero for any other group.
	Pool int
}

// Kind says what a device's instances are worth.
type Kind struct {
	Model string
	// Instances of them make one device, which counts as Worth. That is zero for what is not a GPU or an NPU.
	Instances int
	Worth     GPUs
}

// Cost returns what some instances count as. It rounds down, so that the parts of a device never exceed the whole.
func (k Kind) Cost(instances int) GPUs { return k.Worth * GPUs(instances) / GPUs(max(k.Instances, 1)) }

// Seat is the resources of one allocation.
type Seat struct {
	Node, CPU, MemoryMB int
	Parts               []Part
}

// Part is some instances of one device.
type Part struct{ Device, Count int }

// Allocation is a seat that a workload holds.
type Allocation struct {
	ID string
	Seat
	// Created orders arrivals. Started, which an image pull can make much later, is when its run time begins.
	Created, Started time.Time
	// Leaving is set once it has been told to stop. It holds its seat until it has.
	Leaving bool
	// Promised is set if Nomad has yet to create it, or its job is not known yet. It cannot be evicted.
	Promised bool
}

// Workload is what the queue orders: a job's group, or a job whose allocations start and stop together.
type Workload struct {
	Team string
	// Priority and then Since order a team's workloads.
	Priority int
	Since    time.Time
	// Aged is what waiting has added to Priority. That part does not let it preempt.
	Aged int

	Allocations []Allocation
	// Requests are the allocations that it is waiting for. Only a whole workload has more than one.
	Requests []Request
	// Update is nil unless Nomad may replace its allocations with ones of another size.
	Update *Update
	// Replaces, unless empty, is the ID of the allocation that its one request is to replace.
	Replaces string

	// Whole means that its allocations start all together or not at all, and are evicted together.
	Whole bool
	// System means that it runs on every node that has room. It is evicted only to bring its team within a limit, and
	// then last. Its requests are checked only against the limits.
	System bool
	// Unevictable means that an attempt to evict it has failed.
	Unevictable bool
	// Finished is the GPU time, in GPU-seconds, of the completed allocations that an eviction would make it run again.
	Finished float64
	// Unsteered means that it cannot be kept off a model. It waits while it could land on one that has reached a limit.
	Unsteered bool
	// Preempts lets it evict its own team's workloads whose priority is lower by at least [PriorityGap].
	Preempts bool
	// Reclaimed means that it is waiting because an owner has evicted it. It then preempts nothing: its victim could
	// reclaim from that owner's team in turn, and the evictions could loop forever.
	Reclaimed bool
	// Nominated is the room that others have been evicted for, from the last pass's [Outcome]. The workload
	// has the first claim on it. A placement that is no longer valid does no harm.
	Nominated []Placement
	// NominatedAt is when the first of them was evicted. An allocation that has taken the room since then has jumped
	// the queue, and has no minimum run time.
	NominatedAt time.Time
	// Excluded are the nodes that cannot take it, for a reason that a [Class] does not show.
	Excluded map[int]bool
}

// PriorityGap is the least difference in priority that allows preemption, as in Nomad.
const PriorityGap = 10

// Request is for some identical allocations.
type Request struct {
	Count int
	// Extra is how many more allocations Nomad will add to a whole workload where it finds room. They need not fit,
	// but the limits and the guarantee must allow for them.
	Extra int
	// Options are the shapes that an allocation may have, in order of preference.
	Options []Shape
	// Mixed lets the allocations have different shapes. Otherwise the first one decides for all.
	Mixed bool
	// DistinctNodes allows a node only one of the workload's allocations.
	DistinctNodes bool
	// Choose, unless nil, picks Count of the nodes that have room, or none if no choice is valid. It needs
	// DistinctNodes and a whole workload.
	Choose func(nodes []int) []int
}

// Shape is the size of an allocation, and where it may run.
type Shape struct {
	Class                *Class
	CPU, Cores, MemoryMB int
	// Counts has the instances of each device block. They are placed in this order, so the largest should be first.
	Counts []int
}

// Class is the nodes and devices that some constraints allow. Shapes that differ only in size should have the same
// one: a pass stays fast by not searching a class for more than it has already failed to find there.
type Class struct {
	candidates []candidate
	// kinds lists, for each block, the kinds of device that it matches.
	kinds [][]Kind
}

type candidate struct {
	node int
	// devices has the devices that each block matches.
	devices []set
}

// NewClass evaluates some constraints on each node. The class is valid until more than the nodes' free resources
// change.
func NewClass(nodes []Node, blocks int, allows func(node int) bool, matches func(block, node, device int) bool) *Class {
	class := &Class{kinds: make([][]Kind, blocks)}
	for n, node := range nodes {
		if !node.Open || !allows(n) {
			continue
		}
		c := candidate{node: n, devices: make([]set, blocks)}
		for b := range blocks {
			for d := range min(len(node.Devices), maxSetSize) {
				if matches(b, n, d) {
					c.devices[b] = c.devices[b].with(d)
				}
			}
		}
		if slices.Contains(c.devices, 0) {
			continue
		}
		class.candidates = append(class.candidates, c)
		for b, devices := range c.devices {
			for d := range devices.all {
				if kind := node.Devices[d].Kind; !slices.Contains(class.kinds[b], kind) {
					class.kinds[b] = append(class.kinds[b], kind)
				}
			}
		}
	}
	return class
}

// Allows reports whether the class has a seat's node, and some block matches each of its devices.
func (class *Class) Allows(seat Seat) bool {
	c, ok := class.candidateOn(seat.Node)
	return ok && !slices.ContainsFunc(seat.Parts, func(part Part) bool {
		return !slices.ContainsFunc(c.devices, func(devices set) bool { return devices.has(part.Device) })
	})
}

// Nodes returns how many nodes the class has.
func (class *Class) Nodes() int { return len(class.candidates) }
