package planner

import (
	"slices"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

// Feasibility tests an ask's constraints, and not whether there is room.
type Feasibility struct{ m *matcher }

// NewFeasibility compiles an ask's constraints.
func NewFeasibility(ask jobspec.Ask) Feasibility { return Feasibility{newMatcher(ask)} }

// Node reports whether a node is open and meets the constraints.
func (f Feasibility) Node(node *cluster.Node) bool { return f.m.admits(node) }

// Device reports whether one of the ask's blocks may use a device group.
func (f Feasibility) Device(block int, group *cluster.Group) bool {
	return f.m.blockTests[block](group)
}

// SizeOn is [Size] for one of a cluster's kinds of device. It reports whether such a device is large enough.
func SizeOn(kind cluster.Card, kinds []cluster.Card, size jobspec.Size) (Sizing, bool) {
	kinds = slices.DeleteFunc(slices.Clone(kinds), func(k cluster.Card) bool { return k.Swappable != kind.Swappable })
	var fleet []*gpuClass
	for _, other := range kinds {
		fleet = append(fleet, &gpuClass{Card: other, count: countFor(other, 1, size)})
	}
	own := fleet[slices.Index(kinds, kind)]
	if own.count == 0 || own.count > own.MaxShares() {
		return Sizing{}, false
	}
	return Sizing{own.count, own.constraints(size, fleet)}, true
}

// StartingMembers returns the placements that are kept for the members of released gangs that are not running.
func StartingMembers(snapshot *cluster.Snapshot) map[jobspec.Key][]Seat {
	c, seats := newCapacity(snapshot, nil), map[jobspec.Key][]Seat{}
	for _, job := range snapshot.Jobs {
		for _, members := range assessMembers(c, job) {
			for _, member := range members {
				if member.reserved {
					seats[job.Key()] = append(seats[job.Key()], *member.seat)
				}
			}
		}
	}
	return seats
}

// ToRRules applies the ToR rules to held gangs, given the gangs that are running.
type ToRRules struct{ review *review }

// NewToRRules reads the topology, and where the snapshot's gangs are in it.
func NewToRRules(snapshot *cluster.Snapshot, network Network) ToRRules {
	r := &review{capacity: newCapacity(snapshot, nil), layout: network.buildLayout(snapshot)}
	for _, job := range snapshot.Jobs {
		r.entry(job)
	}
	return ToRRules{r}
}

// Choose returns the IDs of the nodes that a gang would get of some that have room, or nil.
func (t ToRRules) Choose(job jobspec.Key, gang jobspec.Gang, free []*cluster.Site) []string {
	asked := tor.Job{Affinity: string(gang.Affinity), Members: gang.Count, Confined: true}
	if plan := t.review.fabric(job, gang.Group, free).Place(asked); plan.Outcome == tor.Placed {
		return plan.Servers
	}
	return nil
}
