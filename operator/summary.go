package operator

import (
	"cmp"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// Summary is an [Outcome] as its user is told of it.
type Summary struct {
	jobspec.Key
	// Planned says that nothing was submitted, and Placed that all of the job has a place.
	Planned bool           `json:"planned"`
	Placed  bool           `json:"placed"`
	Groups  []GroupSummary `json:"groups"`
	// Allocations are by group and rank. A plan has none.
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
	// Places are where it is pinned, in rank order, or else where it is hinted at.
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

// Place is a node, with the indices of some of its cards.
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

// Summary leaves out the job and the cluster.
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
	nodes, cards := jobspec.Hints(group)
	for _, gang := range o.Job.Gangs() {
		if gang.Group == name {
			nodes = gang.Nodes
		}
	}
	for _, id := range nodes {
		g.Places = append(g.Places, o.place(id, cards))
	}
	return g
}

// place names a node, with those of some cards that are on it.
func (o Outcome) place(id string, cards []string) Place {
	site := o.Cluster.Site(id)
	if site == nil {
		return Place{Node: id}
	}
	place := Place{Node: site.Name}
	for _, group := range site.Groups {
		if !group.Pooled && slices.Contains(cards, group.Name) {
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
