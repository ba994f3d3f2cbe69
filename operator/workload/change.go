package workload

import (
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/quota"
)

// renewAfter is well below the 4 hours after which Nomad garbage-collects a dead job by default.
const renewAfter = 30 * time.Minute

// Change is what to do to one job. Each step is one conditional write, after which the job is in a state that the
// next round, on any leader, can go on from.
type Change struct {
	Job *cluster.GPUJob
	// Edit, unless nil, changes the job, which is then registered. It returns the allocations that this lets start.
	Edit func(*jobspec.Job) []Start
	// Scales are applied in order, to a child job.
	Scales []Scale
	// Starts are allocations that the scales let start, or that Nomad will place with no change.
	Starts []Start
	// Finish has the job stopped, since its work is done.
	Finish bool
	// Stop has the IDs of the allocations to stop afterwards.
	Stop []string
}

// Scale is a group's new count.
type Scale struct {
	Group string
	Count int
}

// Start is some new allocations of a group or a subgroup.
type Start struct {
	Item  *Item
	Group string
	Seats []planner.Seat
	// Running is set if the group has allocations already, so that its device blocks must not change.
	Running bool
}

// edit is one item's part of a [Change.Edit].
type edit func(*jobspec.Job) []Start

func chain(edits []edit) edit {
	if len(edits) == 0 {
		return nil
	}
	return func(job *jobspec.Job) (starts []Start) {
		for _, each := range edits {
			starts = append(starts, each(job)...)
		}
		return starts
	}
}

// Changes returns what brings each job into line with the round, apart from evictions. Those that start something
// come first.
func (r *Round) Changes() (changes []Change) {
	var others []Change
	for i, job := range r.Jobs {
		change, ok := r.changeOf(job, r.ofJob[i])
		switch {
		case !ok:
		case slices.ContainsFunc(r.ofJob[i], func(item *Item) bool { return len(item.Start) > 0 }):
			changes = append(changes, change)
		default:
			others = append(others, change)
		}
	}
	return append(changes, others...)
}

func (r *Round) changeOf(job *cluster.GPUJob, items []*Item) (change Change, ok bool) {
	change.Job = job
	if len(items) == 1 && items[0].hasFinishedWhileHeld() && items[0].Note.Paused == "" {
		return Change{Job: job, Finish: true}, true
	}
	var edits []edit
	coverable := (job.Launches || job.IsSystem()) && !job.IsChild()
	if coverable && r.Notes[ID{Key: job.Key}].Paused == "" && r.needsCover(job) {
		edits = append(edits, func(edited *jobspec.Job) []Start {
			r.cover(job, edited)
			return nil
		})
	}
	for _, item := range items {
		undecided := item.Wait.Cause == quota.Deferred && len(item.Start) == 0 && !item.submitted
		if undecided || item.busy || item.Note.Paused != "" || item.mustNotChange() {
			continue
		}
		var next edit
		switch item.kind {
		case groupKind:
			var starts []Start
			next, starts = r.settleGroup(item)
			change.Starts = append(change.Starts, starts...)
		case systemKind:
			next = r.settleSystem(item)
		case childKind:
			change.Scales, change.Starts = r.settleChild(item)
		case gangKind:
			next = r.refitGangs(item)
		}
		if next != nil {
			edits = append(edits, next)
		}
	}
	if len(edits) > 0 && kindOf(job) == groupKind {
		edits = append(edits, func(edited *jobspec.Job) []Start {
			edited.HoldOtherGroups(mustHoldOtherGroups(job, edited))
			return nil
		})
		if len(items) > 0 && !items[0].submitted {
			edits = append(edits, retireFinished(job))
		}
	}
	change.Edit = chain(edits)
	idle := change.Edit == nil && len(change.Scales) == 0
	if idle && job.Dead && r.Quotas != nil && r.Now.Sub(job.Submitted) > renewAfter && items[0].isHeld() {
		return renewal(job), true
	}
	return change, change.Edit != nil || len(change.Scales)+len(change.Starts) > 0
}

func mustHoldOtherGroups(job *cluster.GPUJob, edited *jobspec.Job) bool {
	demands := edited.Demands()
	return job.Kind == nomad.JobTypeBatch && len(edited.TaskGroups) > len(demands) &&
		!slices.ContainsFunc(job.Allocations, (*cluster.Allocation).Live) &&
		!slices.ContainsFunc(demands, func(d *jobspec.Demand) bool {
			return d.Count > 0 && d.Members[0].Cap.Allocations != 0
		})
}

// renewal keeps Nomad from garbage-collecting a held job that it takes for dead.
func renewal(job *cluster.GPUJob) Change {
	if job.IsChild() {
		return Change{Job: job, Scales: []Scale{{job.Demands[0].Name(), 0}}}
	}
	return Change{Job: job, Edit: func(edited *jobspec.Job) []Start {
		group := edited.Group(job.Demands[0].Name())
		held := jobspec.CapOf(group)
		held.Since = held.Since.Add(time.Millisecond) // Nomad ignores a job that has not changed
		edited.SetCap(group, held)
		return nil
	}}
}

// Evict returns the changes that hold some victims and stop their allocations. Those that stop nothing by
// themselves come first, so that a failure to hold one victim costs the others nothing.
func (r *Round) Evict(victims []quota.Victim) []Change {
	var reversible, final []Change
	for _, victim := range victims {
		item := r.ItemOf(victim)
		change := Change{Job: item.Job}
		for _, allocation := range victim.Allocations {
			change.Stop = append(change.Stop, allocation.ID)
		}
		switch item.kind {
		case groupKind:
			change.Edit = chain([]edit{holdGroup(item, change.Stop, victim.Reason), retireFinished(item.Job)})
			reversible = append(reversible, change)
			continue
		case systemKind:
			change.Edit = capAll(item, 0)
		case childKind:
			change.Scales = holdChild(item)
		case gangKind:
			change.Edit = requeueGangs(item, r.Now)
		}
		final = append(final, change)
	}
	return append(reversible, final...)
}

// ItemOf returns the item that a victim is of.
func (r *Round) ItemOf(victim quota.Victim) *Item { return r.Items[victim.Workload] }
