package operator

import (
	"cmp"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// Summary is the part of an [Outcome] that is shown to the user.
type Summary struct {
	jobspec.Key
	// Planned marks a dry run. Placed is set if every allocation was placed.
	Planned bool           `json:"planned"`
	Placed  bool           `json:"placed"`
	Groups  []GroupSummary `json:"groups"`
	// Allocations are sorted by group and rank. A plan has none.
	Allocations []AllocationSummary `json:"allocations"`
	Queued      *planner.Entry      `json:"queued,omitempty"`
	Notes       []string            `json:"notes"`
}

// GroupSummary is one group of a job.
type GroupSummary struct {
	Name string `json:"name"`
	// Changes is set in a plan.
	Changes *Changes `json:"changes,omitempty"`
	// Shares has the count of each device block.
	Shares []int `json:"shares"`
	// Places are the nodes that a gang is pinned to, in rank order, or else the nodes that the group's hints prefer.
	Places []Place `json:"places"`
	// Unplaced says why Nomad could not place all of it.
	Unplaced string `json:"unplaced,omitempty"`
}

// Changes counts what Nomad would do to a group's allocations.
type Changes struct {
	New      uint64 `json:"new"`
	Replaced uint64 `json:"replaced"`
	Kept     uint64 `json:"kept"`
}

// Place is a node, with the indices of some of its GPUs.
type Place struct {
	Node  string `json:"node"`
	Cards []int  `json:"cards,omitempty"`
}

// AllocationSummary is one allocation. Only a gang's has a rank.
type AllocationSummary struct {
	ID     string `json:"id"`
	Group  string `json:"group"`
	Rank   *int   `json:"rank,omitempty"`
	Node   string `json:"node"`
	Status string `json:"status"`
}

// Summary converts the outcome for display.
func (o Outcome) Summary() Summary {
	s := Summary{
		Key: o.Job.Key(), Planned: o.Planned, Placed: o.Placed(), Queued: o.Queued,
		Allocations: o.allocations(), Notes: append([]string{}, o.Notes...),
	}
	for _, group := range o.Job.TaskGroups {
		s.Groups = append(s.Groups, o.group(group))
	}
	return s
}

func (o Outcome) group(group *nomad.TaskGroup) GroupSummary {
	name := jobspec.Name(group)
	g := GroupSummary{Name: name, Shares: []int{}, Places: []Place{}, Unplaced: o.Unplaced[name]}
	if updates := cmp.Or(o.Updates[name], &nomad.DesiredUpdates{}); o.Planned {
		g.Changes = &Changes{
			updates.Place + updates.Canary, updates.DestructiveUpdate, updates.Ignore + updates.InPlaceUpdate,
		}
	}
	for _, block := range o.Job.Ask(group).Blocks {
		g.Shares = append(g.Shares, block.Count)
	}
	nodes, gpus := jobspec.Hints(group)
	for _, gang := range o.Job.Gangs() {
		if gang.Group == name {
			nodes = gang.Nodes
		}
	}
	for _, id := range nodes {
		g.Places = append(g.Places, o.place(id, gpus))
	}
	return g
}

// place resolves a node's ID to its name, and the hinted device groups on it to their indices.
func (o Outcome) place(id string, gpus []string) Place {
	site := o.Cluster.Site(id)
	if site == nil {
		return Place{Node: id}
	}
	place := Place{Node: site.Name}
	named := map[string]bool{} // a GPU with a swap region has two groups
	for _, group := range site.Groups {
		if !group.Pooled && slices.Contains(gpus, group.Name) && !named[group.Name] {
			named[group.Name] = true
			place.Cards = append(place.Cards, group.Index)
		}
	}
	return place
}

func (o Outcome) allocations() []AllocationSummary {
	ranks := map[[2]string]*int{}
	for _, gang := range cmp.Or(o.Queued, &planner.Entry{}).Gangs {
		for _, member := range gang.Members {
			ranks[[2]string{gang.Group, member.NodeID}] = &member.Rank
		}
	}
	all := []AllocationSummary{}
	byName := func(a, b *nomad.AllocationListStub) int { return cmp.Compare(a.Name, b.Name) }
	for _, stub := range slices.SortedFunc(slices.Values(o.Allocations), byName) {
		rank := ranks[[2]string{stub.TaskGroup, stub.NodeID}]
		all = append(all, AllocationSummary{stub.ID, stub.TaskGroup, rank, stub.NodeName, stub.ClientStatus})
	}
	none := new(-1)
	slices.SortStableFunc(all, func(a, b AllocationSummary) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(*cmp.Or(a.Rank, none), *cmp.Or(b.Rank, none)))
	})
	return all
}
