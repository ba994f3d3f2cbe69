package workload

import (
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/quota"
)

// Input is all that a round depends on.
type Input struct {
	Snapshot *cluster.Snapshot
	Jobs     []*cluster.GPUJob
	// Quotas is nil if the operator has none.
	Quotas  *quota.Config
	History quota.History
	// Promises are the allocations that Nomad is about to create.
	Promises []Promise
	// Stopping has the IDs of allocations that have been told to stop, in case the jobs do not show that yet.
	Stopping map[string]bool
	Notes    map[ID]Note
	// Preempts has the job types for which Nomad's preemption is on.
	Preempts map[string]bool
	// Gangs is the policy of the gang queue.
	Gangs planner.Policy
	Now   time.Time
}

// Promise is the placements of a group's new allocations: those with a create index above After.
type Promise struct {
	Job   jobspec.Key
	Group string
	Seats []planner.Seat
	After uint64
}

// ID identifies a workload. Group is empty if that is a whole job.
type ID struct {
	jobspec.Key
	Group string
}

// Note is the leader's soft state about a workload, which is safe to lose.
type Note struct {
	// These four are as in [quota.Workload].
	Nominated              []quota.Placement
	NominatedAt            time.Time
	Reclaimed, Unevictable bool
	// Excluded maps the nodes on which Nomad would not place it to the reasons.
	Excluded map[string]string
	// Paused is why it sits this round out, or is empty.
	Paused string
	// Retry is set if it has been started before, and Nomad did not place it.
	Retry bool
}

// Queue makes rounds. It is not safe for concurrent use.
type Queue struct{ fleet *fleet }

// Round is one pass of the policy over a cluster's jobs. [Round.Admit] must not be called concurrently with itself.
// The other methods only read.
type Round struct {
	*quota.Pass
	Input
	// Items are the workloads, with those of one job together.
	Items []*Item
	// Claimants are those for which room is reserved.
	Claimants []*Item

	fleet   *fleet
	cluster quota.Cluster
	// ofJob has the items of each of the jobs. byJob is the same by key, and is built at its first use.
	ofJob [][]*Item
	byJob func() map[jobspec.Key][]*Item
	// freeShares is the sum of what is free on the open nodes, by kind of device.
	freeShares map[cluster.Card]int
	tors       *planner.ToRRules
}

// Run describes the cluster to the policy, and runs a pass.
func (q *Queue) Run(input Input) *Round {
	if q.fleet == nil || !q.fleet.describes(input.Snapshot) {
		q.fleet = newFleet(input.Snapshot)
	}
	r := &Round{
		Input: input, fleet: q.fleet, cluster: quota.Cluster{Nodes: q.fleet.nodesOf(input.Snapshot)},
		ofJob: make([][]*Item, len(input.Jobs)), freeShares: map[cluster.Card]int{},
	}
	r.byJob = sync.OnceValue(r.indexJobs)
	for _, site := range input.Snapshot.Sites {
		for g, group := range site.Groups {
			if site.Open {
				r.freeShares[group.Card] += site.Free.Instances[g]
			}
		}
	}
	parents := map[jobspec.Key]*cluster.GPUJob{}
	for _, job := range input.Jobs {
		if job.Launches {
			parents[job.Key] = job
		}
	}
	for i, job := range input.Jobs {
		r.ofJob[i] = r.itemsOf(job, parents[jobspec.Key{Namespace: job.Namespace, ID: job.Parent}])
		r.Items = append(r.Items, r.ofJob[i]...)
	}
	for _, item := range r.Items { // an item's index is that of its workload
		r.cluster.Workloads = append(r.cluster.Workloads, &item.Workload)
	}
	r.addPromises()
	r.addUnknownJobs()
	for _, item := range r.Items {
		item.addUpdate(r)
		item.addRequests(r)
	}

	var config quota.Config
	if input.Quotas != nil {
		config = *input.Quotas
	}
	r.Pass = quota.Run(config, r.cluster, input.History, input.Now)
	for i, item := range r.Items {
		item.Outcome = r.Outcome(i)
		if len(item.Reserved) > 0 {
			r.Claimants = append(r.Claimants, item)
		}
	}
	return r
}

// ItemsOf returns the workloads of a job.
func (r *Round) ItemsOf(job jobspec.Key) []*Item { return r.byJob()[job] }

func (r *Round) indexJobs() map[jobspec.Key][]*Item {
	index := make(map[jobspec.Key][]*Item, len(r.Jobs))
	for i, job := range r.Jobs {
		index[job.Key] = r.ofJob[i]
	}
	return index
}

// addPromises takes the promised seats out of what is free, and counts them against their teams.
func (r *Round) addPromises() {
	for _, promise := range r.Promises {
		seats, owner := promise.Seats, r.itemOf(promise.Job, promise.Group)
		if owner != nil {
			for _, allocation := range owner.Job.Allocations {
				if allocation.Group == promise.Group && allocation.CreateIndex > promise.After && len(seats) > 0 {
					seats = seats[1:]
				}
			}
			d, _ := owner.find(promise.Group)
			owner.busy, d.promised = owner.busy || len(seats) > 0, d.promised+len(seats)
		}
		r.promise(promise.Job.Namespace, seats)
	}
	for job, seats := range planner.StartingMembers(r.Snapshot) {
		r.promise(job.Namespace, seats)
	}
}

func (r *Round) itemOf(job jobspec.Key, group string) *Item {
	for _, item := range r.ItemsOf(job) {
		if _, member := item.find(group); member != nil {
			return item
		}
	}
	return nil
}

func (r *Round) promise(team string, seats []planner.Seat) {
	promised := &quota.Workload{Team: team}
	for _, planned := range seats {
		seat, ok := r.fleet.fromPlanner(planned)
		if !ok {
			continue
		}
		node := &r.cluster.Nodes[seat.Node]
		node.CPU, node.MemoryMB = node.CPU-seat.CPU, node.MemoryMB-seat.MemoryMB
		for _, part := range seat.Parts {
			node.Devices[part.Device].Free -= part.Count
		}
		promised.Allocations = append(promised.Allocations, quota.Allocation{Seat: seat, Promised: true})
	}
	r.cluster.Workloads = append(r.cluster.Workloads, promised)
}

// addUnknownJobs counts the allocations that belong to no item: their job has been stopped or changed, or the view
// has not shown it yet.
func (r *Round) addUnknownJobs() {
	known := make([]int, len(r.Snapshot.Sites))
	for _, item := range r.Items {
		for _, allocation := range item.Allocations {
			known[allocation.Node]++
		}
	}
	for n, site := range r.Snapshot.Sites {
		if known[n] == len(site.Allocations) {
			continue
		}
		for _, allocation := range site.Allocations {
			if len(allocation.Instances) == 0 || r.itemOf(allocation.Job, allocation.Group) != nil {
				continue
			}
			if seat, ok := r.fleet.seatOf(allocation); ok {
				r.cluster.Workloads = append(r.cluster.Workloads, &quota.Workload{
					Team:        allocation.Job.Namespace,
					Allocations: []quota.Allocation{{Seat: seat, Promised: true, Leaving: !allocation.Live()}},
				})
			}
		}
	}
}

// Reserved returns the room that is kept for the workloads that are waiting for others to stop, except for one job's.
func (r *Round) Reserved(except jobspec.Key) (seats []planner.Seat) {
	for _, item := range r.Claimants {
		if item.Key != except {
			seats = append(seats, r.fleet.toPlanner(item.Reserved)...)
		}
	}
	return seats
}

// ReservedNodes returns the IDs of the nodes on which room is kept for an item, by the name of its group.
func (r *Round) ReservedNodes(item *Item) map[string][]string {
	nodes := map[string][]string{}
	for _, placement := range item.Reserved {
		for _, d := range item.demands {
			if id := r.fleet.nodes[placement.Node].ID; d.request == placement.Request &&
				!slices.Contains(nodes[d.Name()], id) {
				nodes[d.Name()] = append(nodes[d.Name()], id)
			}
		}
	}
	return nodes
}

// SeatsOf returns the room of the allocations that an item may start now.
func (r *Round) SeatsOf(item *Item) []planner.Seat { return r.fleet.toPlanner(item.Start) }

// WaitingJobs counts the jobs that are waiting for any allocation, by namespace.
func (r *Round) WaitingJobs() map[string]int {
	counts := map[string]int{}
	for _, items := range r.ofJob {
		if slices.ContainsFunc(items, (*Item).IsWaiting) {
			counts[items[0].Namespace]++
		}
	}
	return counts
}
