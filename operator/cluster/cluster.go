// Package cluster models a Nomad cluster as plain data: its nodes, their devices, their allocations, and the jobs that
// have gangs. It does no I/O. All values are immutable once built, so any goroutine may read them.
package cluster

import (
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// Snapshot is the cluster at one moment.
type Snapshot struct {
	// Sites are sorted by node name.
	Sites []*Site
	// Jobs are those that have gangs and have not ended.
	Jobs []*Job

	// Shares lists the vendor and type of each share resource. The names are empty.
	Shares []GroupID
	// Swaps lists those of them that are swappable.
	Swaps []GroupID
	// Cards lists each kind of device that has shares.
	Cards []Card

	// positions has the index of each site, by node ID.
	positions map[string]int
}

// NewSnapshot returns a snapshot. The sites must already be sorted.
func NewSnapshot(sites []*Site, jobs []*Job) *Snapshot {
	s := &Snapshot{Sites: sites, Jobs: jobs, positions: make(map[string]int, len(sites))}
	for i, site := range sites {
		s.positions[site.ID] = i
		for _, group := range site.Groups {
			kind := GroupID{Vendor: group.Vendor, Type: group.Type}
			if group.Shared() && !slices.Contains(s.Shares, kind) {
				s.Shares = append(s.Shares, kind)
			}
			if group.Swappable && !slices.Contains(s.Swaps, kind) {
				s.Swaps = append(s.Swaps, kind)
			}
			if group.Shared() && !slices.Contains(s.Cards, group.Card) {
				s.Cards = append(s.Cards, group.Card)
			}
		}
	}
	return s
}

// Site returns a node by its ID, or nil.
func (s *Snapshot) Site(id string) *Site {
	if i, ok := s.positions[id]; ok {
		return s.Sites[i]
	}
	return nil
}

// With returns the snapshot as it would be with a job submitted.
func (s *Snapshot) With(job *Job) *Snapshot {
	jobs := slices.DeleteFunc(slices.Clone(s.Jobs), func(other *Job) bool { return other.Key() == job.Key() })
	return s.Next(nil, append(jobs, job))
}

// Next returns a later snapshot of the same nodes, in which the allocations of some sites have changed. It is much
// cheaper than [NewSnapshot], which visits every device.
func (s *Snapshot) Next(changed []*Site, jobs []*Job) *Snapshot {
	next := *s
	next.Sites, next.Jobs = slices.Clone(s.Sites), jobs
	for _, site := range changed {
		next.Sites[s.positions[site.ID]] = site
	}
	return &next
}

// Job is a job that has gangs.
type Job struct {
	*jobspec.Job
	Gangs []jobspec.Gang
	// Allocations are all that Nomad has not garbage-collected, including terminal ones.
	Allocations []*Allocation
}

// Allocation is an allocation's status and resources.
type Allocation struct {
	ID                          string
	Job                         jobspec.Key
	Group, NodeID               string
	DesiredStatus, ClientStatus string
	// Rescheduling is set if Nomad has a follow-up evaluation to retry a failed allocation.
	Rescheduling             bool
	CreateIndex, ModifyIndex uint64
	// Index is its number within its group.
	Index int
	// Started is when it was seen to start running, or else when it was created.
	Started time.Time
	Created time.Time
	// Migrating is set once it has been asked to stop, by a drain or by hand. Nomad then changes its desired status.
	Migrating bool

	CPU, MemoryMB int
	// Instances maps each device group to the instance IDs that the allocation holds. It is empty once the allocation
	// is terminal.
	Instances map[GroupID][]string
}

// Over reports whether the allocation is terminal on its client, and so has freed its resources. One that has only been
// told to stop still holds them.
func (a *Allocation) Over() bool {
	return slices.Contains([]string{
		nomad.AllocClientStatusComplete, nomad.AllocClientStatusFailed, nomad.AllocClientStatusLost,
	}, a.ClientStatus)
}

// Live reports whether the allocation is pending or running, and its desired status is "run".
func (a *Allocation) Live() bool {
	return a.DesiredStatus == nomad.AllocDesiredStatusRun && !a.Over()
}

// Site is a node together with its allocations and its free capacity.
type Site struct {
	*Node
	// Allocations are those that hold resources.
	Allocations []*Allocation
	Free        Room
}

// FreeInstances returns the IDs of a group's healthy instances that no allocation holds.
func (s *Site) FreeInstances(group *Group) []string {
	return slices.DeleteFunc(strings.Split(group.instanceIDs, ","), func(id string) bool {
		return group.Unhealthy[id] || slices.ContainsFunc(s.Allocations, func(a *Allocation) bool {
			return slices.Contains(a.Instances[group.GroupID], id)
		})
	})
}

// Room is an amount of a node's resources, such as its capacity or what is free.
type Room struct {
	// CPU is in MHz.
	CPU, MemoryMB int
	// Instances has a count for each of the node's device groups.
	Instances []int
}

// Copy returns a deep copy.
func (r Room) Copy() Room {
	r.Instances = slices.Clone(r.Instances)
	return r
}

// NewSite computes a node's free capacity from its allocations.
func NewSite(node *Node, allocations []*Allocation) *Site {
	site := &Site{Node: node, Allocations: allocations, Free: node.Capacity.Copy()}
	for _, allocation := range allocations {
		site.Free.CPU -= allocation.CPU
		site.Free.MemoryMB -= allocation.MemoryMB
		for i, group := range node.Groups {
			for _, id := range allocation.Instances[group.GroupID] {
				if !group.Unhealthy[id] {
					site.Free.Instances[i]--
				}
			}
		}
	}
	return site
}
