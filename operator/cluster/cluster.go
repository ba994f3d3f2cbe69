// Package cluster is a Nomad cluster as plain data: its nodes, their devices, what runs on them, and
// the jobs that have gangs. It does no I/O. Nothing here changes once it is made, so all of it may be
// read from any goroutine.
package cluster

import (
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// Snapshot is the cluster at one moment.
type Snapshot struct {
	// Sites are in the order of their nodes' names.
	Sites []*Site
	// Jobs are those that have gangs and have not ended.
	Jobs []*Job

	// Shares has the vendor and type of each kind of share, with no name.
	Shares []GroupID

	byID map[string]*Site
}

// NewSnapshot returns a snapshot of sites that are in order.
func NewSnapshot(sites []*Site, jobs []*Job) *Snapshot {
	s := &Snapshot{Sites: sites, Jobs: jobs, byID: make(map[string]*Site, len(sites))}
	for _, site := range sites {
		s.byID[site.ID] = site
		for _, group := range site.Groups {
			kind := GroupID{Vendor: group.Vendor, Type: group.Type}
			if group.Shared() && !slices.Contains(s.Shares, kind) {
				s.Shares = append(s.Shares, kind)
			}
		}
	}
	return s
}

// Site returns a node by its ID, or nil.
func (s *Snapshot) Site(id string) *Site { return s.byID[id] }

// With returns the snapshot as it would be with a job submitted.
func (s *Snapshot) With(job *Job) *Snapshot {
	jobs := slices.DeleteFunc(slices.Clone(s.Jobs), func(other *Job) bool { return other.Key() == job.Key() })
	return &Snapshot{Sites: s.Sites, Jobs: append(jobs, job), Shares: s.Shares, byID: s.byID}
}

// Job is a job that has gangs.
type Job struct {
	*jobspec.Job
	Gangs []jobspec.Gang
	// Allocations are all that Nomad remembers, finished ones too.
	Allocations []*Allocation
}

// Allocation is what one allocation is doing, and what it holds.
type Allocation struct {
	ID                          string
	Job                         jobspec.Key
	Group, NodeID               string
	DesiredStatus, ClientStatus string
	// Rescheduling says that Nomad has arranged to try a failed allocation again.
	Rescheduling             bool
	CreateIndex, ModifyIndex uint64

	CPU, MemoryMB int
	// Instances has the IDs that it holds of each device group. It is empty once the allocation is over.
	Instances map[GroupID][]string
}

// Over reports whether the allocation has given back its resources, which one that has only been told
// to stop has not.
func (a *Allocation) Over() bool {
	return slices.Contains([]string{
		nomad.AllocClientStatusComplete, nomad.AllocClientStatusFailed, nomad.AllocClientStatusLost,
	}, a.ClientStatus)
}

// Live reports whether the allocation runs, or is about to, and is meant to go on.
func (a *Allocation) Live() bool {
	return a.DesiredStatus == nomad.AllocDesiredStatusRun && !a.Over()
}

// Site is a node together with what runs on it.
type Site struct {
	*Node
	// Allocations are those that hold resources.
	Allocations []*Allocation
	Free        Room
}

// Room is a quantity of a node's resources.
type Room struct {
	// CPU is in MHz.
	CPU, MemoryMB int
	// Instances has a count for each of the node's device groups.
	Instances []int
}

// Copy returns a room that can be changed.
func (r Room) Copy() Room {
	r.Instances = slices.Clone(r.Instances)
	return r
}

// NewSite works out what some allocations leave free on a node.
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
