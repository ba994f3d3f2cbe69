package workload

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/quota"
)

// maxCached is the number of entries at which a fleet forgets those of jobs that may have ended, and starts again.
const maxCached = 200_000

// fleet caches what follows from a cluster's nodes and a job's constraints, whatever runs there. It is safe for
// concurrent use.
type fleet struct {
	nodes []*cluster.Node
	index map[string]int
	// shapes has the nodes as the policy sees them, with nothing free.
	shapes []quota.Node
	kinds  []cluster.Card
	swaps  []cluster.GroupID

	mu      sync.Mutex
	classes map[string]class
	asks    map[*jobspec.Ask]option
	refits  map[*jobspec.Demand][]option
	covers  map[*jobspec.Demand][]cover
}

func newFleet(snapshot *cluster.Snapshot) *fleet {
	f := &fleet{
		index: make(map[string]int, len(snapshot.Sites)), kinds: snapshot.Cards, swaps: snapshot.Swaps,
		classes: map[string]class{}, asks: map[*jobspec.Ask]option{},
		refits: map[*jobspec.Demand][]option{}, covers: map[*jobspec.Demand][]cover{},
	}
	for i, site := range snapshot.Sites {
		node := quota.Node{Open: site.Open, CoreMHz: site.CoreMHz}
		for _, group := range site.Groups {
			instances, fraction := group.Worth()
			device := quota.Device{Kind: quota.Kind{Instances: instances, Worth: quota.FromFloat(fraction)}}
			if fraction > 0 {
				device.Model = group.ModelName()
			}
			if group.Pooled {
				device.Pool = group.Cards
			}
			node.Devices = append(node.Devices, device)
		}
		f.nodes, f.shapes, f.index[site.ID] = append(f.nodes, site.Node), append(f.shapes, node), i
	}
	return f
}

// describes reports whether the fleet is still that of a snapshot. The view replaces a node when it changes.
func (f *fleet) describes(snapshot *cluster.Snapshot) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.asks)+len(f.refits) < maxCached &&
		slices.EqualFunc(f.nodes, snapshot.Sites, func(node *cluster.Node, site *cluster.Site) bool {
			return node == site.Node
		})
}

// option is a shape that an allocation of a group can have.
type option struct {
	quota.Shape
	// member is the index of the group or subgroup that has this shape. For a shape that none has, it is newShape, and
	// kind and sizings say how to make one.
	member  int
	kind    cluster.Card
	sizings []jobspec.Sizing
	// relaxed is set if a member with running allocations has this shape only without its exclusions.
	relaxed bool
}

const newShape = -1

// optionOf returns the shape of an ask that belongs to a demand, and so never changes.
func (f *fleet) optionOf(ask *jobspec.Ask, member int) option {
	f.mu.Lock()
	defer f.mu.Unlock()
	found, ok := f.asks[ask]
	if !ok {
		found = option{Shape: f.shapeOf(*ask, nil), member: member}
		f.asks[ask] = found
	}
	return found
}

// refitsOf returns a shape for each kind of device that can hold a demand's sizes, beginning with the one of
// which they are the smallest part.
func (f *fleet) refitsOf(d *jobspec.Demand) []option {
	f.mu.Lock()
	defer f.mu.Unlock()
	options, ok := f.refits[d]
	if ok {
		return options
	}
	for _, kind := range f.kinds {
		sizings, fits := f.sizeOn(kind, d)
		if !fits {
			continue
		}
		ask := d.Unsized
		ask.Blocks = slices.Clone(ask.Blocks)
		kinds := make([]*cluster.Card, len(sizings))
		for b, sizing := range sizings {
			ask.Blocks[b].Count = sizing.Count
			if sizing.Constraints != nil {
				kinds[b] = &kind
			}
		}
		if shape := f.shapeOf(ask, kinds); shape.Class.Nodes() > 0 {
			options = append(options, option{Shape: shape, member: newShape, kind: kind, sizings: sizings})
		}
	}
	part := func(o option) float64 { return float64(o.Counts[0]) / float64(o.kind.Shares) }
	slices.SortStableFunc(options, func(a, b option) int { return cmp.Compare(part(a), part(b)) })
	f.refits[d] = options
	return options
}

// sizeOn returns the sizing of each of a demand's blocks on a kind of device. One that has no size keeps its count.
// A swappable block is sized only on swap regions, and no other is.
func (f *fleet) sizeOn(kind cluster.Card, d *jobspec.Demand) (sizings []jobspec.Sizing, fits bool) {
	for b, size := range d.Sizes {
		sizing := planner.Sizing{Count: d.Members[0].Blocks[b].Count}
		if size != (jobspec.Size{}) {
			sizing, fits = planner.SizeOn(kind, f.kinds, size)
			if !fits || kind.Swappable != planner.IsSwappable(f.swaps, d.Members[0].Blocks[b].Name) {
				return nil, false
			}
		}
		sizings = append(sizings, jobspec.Sizing(sizing))
	}
	return sizings, fits
}

// shapeOf converts an ask. kinds is nil, or has for each block the one kind of device that it may use, if any.
func (f *fleet) shapeOf(ask jobspec.Ask, kinds []*cluster.Card) quota.Shape {
	order := make([]int, len(ask.Blocks))
	for b := range order {
		order[b] = b
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(ask.Blocks[b].Count, ask.Blocks[a].Count) })

	shape := quota.Shape{CPU: ask.CPU, Cores: ask.Cores, MemoryMB: ask.MemoryMB}
	key := fmt.Appendf(nil, "%q %q %q %q %q", ask.Pool, ask.Datacenters, ask.Constraints, ask.Drivers, ask.HostVolumes)
	for _, b := range order {
		shape.Counts = append(shape.Counts, ask.Blocks[b].Count)
		key = fmt.Appendf(key, " %q %q", ask.Blocks[b].Name, ask.Blocks[b].Constraints)
		if kinds != nil && kinds[b] != nil {
			key = fmt.Append(key, *kinds[b])
		}
	}
	found, ok := f.classes[string(key)]
	if !ok {
		feasible := planner.NewFeasibility(ask)
		found = f.newClass(len(order), feasible.Node, func(block int, group *cluster.Group) bool {
			b := order[block]
			return (kinds == nil || kinds[b] == nil || *kinds[b] == group.Card) && feasible.Device(b, group)
		})
		f.classes[string(key)] = found
	}
	shape.Class = found.Class
	if !found.couldHold(shape) {
		shape.Class = nowhere
	}
	return shape
}

// nodesOf returns the nodes with what they have free.
func (f *fleet) nodesOf(snapshot *cluster.Snapshot) []quota.Node {
	nodes := slices.Clone(f.shapes)
	for n, site := range snapshot.Sites {
		node := &nodes[n]
		node.CPU, node.MemoryMB, node.Devices = site.Free.CPU, site.Free.MemoryMB, slices.Clone(node.Devices)
		for d := range node.Devices {
			node.Devices[d].Free = site.Free.Instances[d]
		}
	}
	return nodes
}

func (f *fleet) deviceIndex(node int, id cluster.GroupID) int {
	return slices.IndexFunc(f.nodes[node].Groups, func(group *cluster.Group) bool { return group.GroupID == id })
}

// seatOf returns what an allocation holds. It is false if that is no device of a known node.
func (f *fleet) seatOf(allocation *cluster.Allocation) (seat quota.Seat, ok bool) {
	seat = quota.Seat{CPU: allocation.CPU, MemoryMB: allocation.MemoryMB}
	seat.Node, ok = f.index[allocation.NodeID]
	if !ok {
		return seat, false
	}
	for id, instances := range allocation.Instances {
		if d := f.deviceIndex(seat.Node, id); d >= 0 {
			seat.Parts = append(seat.Parts, quota.Part{Device: d, Count: len(instances)})
		}
	}
	return seat, len(seat.Parts) > 0
}

func (f *fleet) fromPlanner(planned planner.Seat) (seat quota.Seat, ok bool) {
	seat = quota.Seat{CPU: planned.CPU, MemoryMB: planned.MemoryMB}
	seat.Node, ok = f.index[planned.Node]
	if !ok {
		return seat, false
	}
	for _, part := range planned.Parts {
		if d := f.deviceIndex(seat.Node, part.Group); d >= 0 {
			seat.Parts = append(seat.Parts, quota.Part{Device: d, Count: part.Count})
		}
	}
	return seat, true
}

func (f *fleet) toPlanner(placements []quota.Placement) (seats []planner.Seat) {
	for _, placement := range placements {
		node := f.nodes[placement.Node]
		seat := planner.Seat{Node: node.ID, CPU: placement.CPU, MemoryMB: placement.MemoryMB}
		for _, part := range placement.Parts {
			seat.Parts = append(seat.Parts, planner.Part{Group: node.Groups[part.Device].GroupID, Count: part.Count})
		}
		seats = append(seats, seat)
	}
	return seats
}
