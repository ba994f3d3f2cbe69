// Package view keeps a [cluster.Snapshot] up to date, through Nomad's event stream and listings.
package view

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// View is a cache of a cluster's state. It is safe for concurrent use. It never calls Nomad or decodes under its lock,
// so readers wait for neither.
type View struct {
	client  *nomad.Client
	selects func(*cluster.Node) bool
	log     hclog.Logger
	changed chan struct{}
	failure condition.Condition
	// tracksAll is as in [View.TrackAllGPUJobs].
	tracksAll bool

	mu           sync.Mutex
	nodes        map[string]*cluster.Node
	allocations  map[string]*cluster.Allocation
	activeByNode index[string]      // the allocations that hold resources
	byJob        index[jobspec.Key] // all allocations
	jobs         map[jobspec.Key]jobRecord
	blocked      map[jobspec.Key]*cluster.Blocked
	pending      map[jobspec.Key][]string        // the IDs of evaluations
	gpuJobs      map[jobspec.Key]*cluster.GPUJob // a cache, invalidated per job
	snapshots    snapshotCache
	lastContact  time.Time
}

// jobRecord is the latest known state of a job. The job itself is kept only if it has gangs.
type jobRecord struct {
	index    uint64
	priority int
	// stoppedAt is the index at which the job was stopped or purged, or zero.
	stoppedAt uint64
	// gpuJob has no allocations. It is nil unless the queue follows the job.
	gpuJob *cluster.GPUJob
	job    *jobspec.Job
	gangs  []jobspec.Gang
}

type index[K comparable] map[K]map[string]*cluster.Allocation

func (x index[K]) add(key K, allocation *cluster.Allocation) {
	if x[key] == nil {
		x[key] = map[string]*cluster.Allocation{}
	}
	x[key][allocation.ID] = allocation
}

func (x index[K]) remove(key K, id string) {
	delete(x[key], id)
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

func (x index[K]) list(key K) []*cluster.Allocation {
	return slices.Collect(maps.Values(x[key]))
}

// New returns an empty view that includes the nodes for which selects is true. It makes no request.
func New(client *nomad.Client, selects func(*cluster.Node) bool, log hclog.Logger) *View {
	return &View{
		client: client, selects: selects, log: log, changed: make(chan struct{}, 1),
		nodes: map[string]*cluster.Node{}, allocations: map[string]*cluster.Allocation{},
		activeByNode: index[string]{}, byJob: index[jobspec.Key]{},
		jobs: map[jobspec.Key]jobRecord{}, snapshots: snapshotCache{changedSites: map[string]bool{}},
		blocked: map[jobspec.Key]*cluster.Blocked{}, pending: map[jobspec.Key][]string{},
		gpuJobs: map[jobspec.Key]*cluster.GPUJob{},
	}
}

// Changed returns a channel that signals changes to the view. Signals are coalesced, so it suits only one reader.
func (v *View) Changed() <-chan struct{} { return v.changed }

// Heard returns the time of the last contact with Nomad, which is zero before the first listing, and any error that
// keeps the view from watching the event stream.
func (v *View) Heard() (time.Time, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.lastContact, v.failure.Err()
}

// Newer counts a group's allocations that were created after an index, and returns the job's highest create index.
func (v *View) Newer(job jobspec.Key, group string, index uint64) (count int, last uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, allocation := range v.byJob[job] {
		last = max(last, allocation.CreateIndex)
		if allocation.Group == group && allocation.CreateIndex > index {
			count++
		}
	}
	return count, last
}

// update applies a change under the lock, invalidates the snapshot and signals Changed.
func (v *View) update(change func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change()
	v.snapshots.current = false
	select {
	case v.changed <- struct{}{}:
	default:
	}
}

// Updates can arrive twice and out of order, from the stream and from a listing, so each put keeps the version with the
// higher index.

func (v *View) putNode(node *cluster.Node) {
	if old := v.nodes[node.ID]; old == nil || old.ModifyIndex <= node.ModifyIndex {
		v.nodes[node.ID] = node
		v.snapshots.nodeChanged(node.ID)
	}
}

func (v *View) dropNode(id string) {
	delete(v.nodes, id)
	v.snapshots.nodeChanged(id)
}

func (v *View) putAllocation(allocation *cluster.Allocation) {
	if old := v.allocations[allocation.ID]; old != nil {
		if old.ModifyIndex > allocation.ModifyIndex {
			return
		}
		v.dropAllocation(old)
		// An image can take minutes to pull, and that is not run time.
		allocation.Started = old.Started
		if old.ClientStatus == nomad.AllocClientStatusPending && allocation.ClientStatus != old.ClientStatus {
			allocation.Started = time.Now()
		}
	}
	delete(v.gpuJobs, allocation.Job)
	v.allocations[allocation.ID] = allocation
	v.byJob.add(allocation.Job, allocation)
	if !allocation.Over() {
		v.activeByNode.add(allocation.NodeID, allocation)
		v.snapshots.changedSites[allocation.NodeID] = true
	}
}

func (v *View) dropAllocation(allocation *cluster.Allocation) {
	delete(v.allocations, allocation.ID)
	delete(v.gpuJobs, allocation.Job)
	v.byJob.remove(allocation.Job, allocation.ID)
	v.activeByNode.remove(allocation.NodeID, allocation.ID)
	v.snapshots.changedSites[allocation.NodeID] = true
}

func (v *View) putJob(key jobspec.Key, record jobRecord) {
	if v.jobs[key].index <= record.index {
		v.jobs[key] = record
		delete(v.gpuJobs, key)
	}
}

// dropJob forgets a job that was purged at an index, and its allocations, for which Nomad sends no events.
func (v *View) dropJob(key jobspec.Key, index uint64) {
	v.putJob(key, jobRecord{index: index, stoppedAt: index})
	delete(v.blocked, key)
	delete(v.pending, key)
	for _, allocation := range v.byJob.list(key) {
		if allocation.ModifyIndex <= index {
			v.dropAllocation(allocation)
		}
	}
}
