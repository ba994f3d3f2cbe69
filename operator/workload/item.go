package workload

import (
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/quota"
)

// Item is one workload: a group, or a whole job.
type Item struct {
	ID
	quota.Workload
	quota.Outcome
	Job  *cluster.GPUJob
	Note Note

	kind    kind
	demands []*demand
	// busy is set while Nomad is catching up with a decision about it. No other is made meanwhile.
	busy bool
	// frozen is set for a batch job that has finished allocations. Nomad would run them again after any change.
	// awaitsSibling is set if it is held until another group, which is partly finished, is done.
	frozen, awaitsSibling bool
	// submitted is set for a job in admission, whose missing allocations Nomad has not tried to place yet.
	submitted bool
}

// kind is how a workload is held.
type kind int

const (
	groupKind kind = iota
	systemKind
	childKind
	gangKind
)

// demand is a group with its allocations counted.
type demand struct {
	*jobspec.Demand
	// wanted is the count. For a held child it is the count to restore.
	wanted int
	// canaries is how many allocations it needs beyond that.
	canaries int
	// updated is the index of the update that they are for.
	updated uint64
	// promised is how many allocations Nomad is about to create.
	promised int
	members  []member
	// request is the index of its request in the workload, or -1, and options are that request's.
	request int
	options []option
}

// member is a group or a subgroup with its allocations counted.
type member struct {
	*jobspec.Member
	// live leaves out those that are leaving. lastIndex is the highest index among them.
	live, leaving, finished, lastIndex int
	// finishedWhileHeld were to be evicted, and ended first. Nomad takes them for those of an earlier version.
	finishedWhileHeld int
	// blocked is set if Nomad has tried to place more of them, and is waiting for room.
	blocked bool
}

func (m member) isHeld() bool { return m.Cap.Allocations == 0 }

func (m member) isCapped() bool { return m.Cap.Allocations != jobspec.NoCap }

func (m member) excludesModels() bool {
	return !slices.EqualFunc(m.Blocks, m.Relaxed.Blocks, jobspec.Block.Like)
}

func (d *demand) live() (sum int) {
	for _, m := range d.members {
		sum += m.live
	}
	return sum
}

func kindOf(job *cluster.GPUJob) kind {
	switch {
	case job.IsChild():
		return childKind
	case job.IsSystem():
		return systemKind
	case len(job.Gangs) > 0:
		return gangKind
	}
	return groupKind
}

// itemsOf returns a job's workloads, without their requests. The parent is nil if there is none, or it is gone.
func (r *Round) itemsOf(job, parent *cluster.GPUJob) (items []*Item) {
	if job.Launches {
		return nil
	}
	for _, wanted := range job.Demands {
		if kindOf(job) == groupKind || len(items) == 0 {
			items = append(items, r.newItem(job, wanted))
		}
		item := items[len(items)-1]
		item.demands = append(item.demands, newDemand(job, parent, wanted))
	}
	finishedWork := 0.0
	for _, allocation := range job.Allocations {
		isFinished := hasFinished(job, allocation)
		if isFinished {
			finishedWork += max(r.Now.Sub(allocation.Started), 0).Seconds()
		}
		for _, item := range items {
			item.count(r, allocation, isFinished)
		}
	}
	freeze(job, items)
	for _, item := range items {
		item.Finished = finishedWork
		for _, d := range item.demands {
			if primary := d.members[0]; primary.blocked && !primary.isCapped() && d.live() >= d.wanted {
				d.canaries, d.updated = d.Canaries, job.Modified // they are all that Nomad can be waiting to place
			}
		}
		slices.SortFunc(item.Allocations, func(a, b quota.Allocation) int { return a.Started.Compare(b.Started) })
	}
	return items
}

func (r *Round) newItem(job *cluster.GPUJob, first *jobspec.Demand) *Item {
	item := &Item{ID: ID{Key: job.Key}, Job: job, kind: kindOf(job)}
	if item.kind == groupKind {
		item.Group = first.Name()
	}
	item.Note = r.Notes[item.ID]
	item.Workload = quota.Workload{
		Team: job.Namespace, Priority: job.Priority, Since: queuedSince(job, first),
		Whole: item.kind != groupKind, System: job.IsSystem(), Unsteered: item.kind == childKind,
		Preempts:  r.Quotas != nil && r.Preempts[job.Kind],
		Nominated: item.Note.Nominated, NominatedAt: item.Note.NominatedAt,
		Reclaimed: item.Note.Reclaimed, Unevictable: item.Note.Unevictable,
	}
	for id := range item.Note.Excluded {
		if item.Excluded == nil {
			item.Excluded = map[int]bool{}
		}
		if node, ok := r.fleet.index[id]; ok {
			item.Excluded[node] = true
		}
	}
	return item
}

func queuedSince(job *cluster.GPUJob, d *jobspec.Demand) time.Time {
	if len(job.Gangs) > 0 {
		return job.Gangs[0].Since
	}
	if job.IsChild() { // scaling changes its time of submission
		if launched, ok := nomadkeys.LaunchTime(job.ID); ok {
			return launched
		}
	}
	for _, m := range d.Members {
		if !m.Cap.Since.IsZero() {
			return m.Cap.Since
		}
	}
	return job.Submitted
}

func newDemand(job, parent *cluster.GPUJob, from *jobspec.Demand) *demand {
	d := &demand{Demand: from, wanted: from.Count, request: -1}
	held := from.Members[0].Cap
	isOld := func(a *cluster.Allocation) bool {
		return a.Live() && a.Group == from.Name() && a.CreateIndex < held.Updated
	}
	if held.Canaries > 0 && slices.ContainsFunc(job.Allocations, isOld) {
		d.canaries, d.updated = held.Canaries, held.Updated
	}
	for i := range from.Members {
		m := member{Member: &from.Members[i], lastIndex: -1}
		m.blocked = job.Blocked != nil && job.Blocked.FailedTGAllocs[m.Group] != nil
		d.members = append(d.members, m)
	}
	if job.IsChild() {
		d.wanted = childCount(job, parent, from)
	}
	return d
}

// find returns the member of a name, or nil.
func (item *Item) find(group string) (*demand, *member) {
	for _, d := range item.demands {
		for i := range d.members {
			if d.members[i].Group == group {
				return d, &d.members[i]
			}
		}
	}
	return nil, nil
}

// Groups returns the names of the item's groups and subgroups.
func (item *Item) Groups() (names []string) {
	for _, d := range item.demands {
		for _, m := range d.members {
			names = append(names, m.Group)
		}
	}
	return names
}

// count adds one of the job's allocations, if it is the item's.
func (item *Item) count(r *Round, allocation *cluster.Allocation, finished bool) {
	_, m := item.find(allocation.Group)
	switch {
	case m == nil:
		return
	case finished && m.isHeld():
		m.finishedWhileHeld++
		return
	case finished:
		m.finished++
		return
	case allocation.Over():
		return
	}
	leaving := !allocation.Live() || allocation.Migrating || r.Stopping[allocation.ID] || item.Job.GangsHeld
	if leaving {
		m.leaving++
		item.busy = item.busy || allocation.Live()
	} else {
		m.live, m.lastIndex = m.live+1, max(m.lastIndex, allocation.Index)
	}
	if seat, ok := r.fleet.seatOf(allocation); ok {
		item.Allocations = append(item.Allocations,
			quota.Allocation{
				ID: allocation.ID, Seat: seat, Leaving: leaving,
				Created: allocation.Created, Started: allocation.Started,
			})
	}
}

// anyMember reports whether a test holds for any of the item's groups and subgroups.
func (item *Item) anyMember(test func(member) bool) bool {
	return slices.ContainsFunc(item.demands, func(d *demand) bool { return slices.ContainsFunc(d.members, test) })
}

// IsRunning reports whether the item has an allocation that is meant to run.
func (item *Item) IsRunning() bool { return item.anyMember(func(m member) bool { return m.live > 0 }) }

// isStopping reports whether it must wait for its own allocations to stop. Only a service may run a replacement
// beside the allocation that it replaces.
func (item *Item) isStopping() bool {
	return !item.submitted && (item.Whole || item.Job.Kind != nomad.JobTypeService) && item.HasLeaving()
}

// HasLeaving reports whether the item has an allocation that is stopping.
func (item *Item) HasLeaving() bool {
	return item.anyMember(func(m member) bool { return m.leaving > 0 })
}
