package workload

import (
	"cmp"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// Nomad runs a batch job's finished allocations again in each new version, and every edit makes one. So a job is left
// alone while any of its groups is partly finished, and an edit retires the groups that have finished in full.

// hasFinished reports whether an allocation of a batch job has ended for good, in the job's current version.
func hasFinished(job *cluster.GPUJob, allocation *cluster.Allocation) bool {
	return job.Kind == nomad.JobTypeBatch && allocation.ModifyIndex > job.Modified &&
		allocation.DesiredStatus == nomad.AllocDesiredStatusRun &&
		(allocation.ClientStatus == nomad.AllocClientStatusComplete ||
			allocation.ClientStatus == nomad.AllocClientStatusFailed && !allocation.Rescheduling)
}

// progress is how far a batch job's group has got in the job's current version.
type progress struct {
	finished int
	// running includes a failed allocation that Nomad is yet to reschedule.
	running bool
}

// progressOf returns that of each group that has a finished or a failed allocation. A new version would also reset the
// latter's count of attempts.
func progressOf(job *cluster.GPUJob) (groups map[string]*progress) {
	if job.Kind != nomad.JobTypeBatch {
		return nil
	}
	for _, allocation := range job.Allocations {
		finished := hasFinished(job, allocation)
		failed := allocation.ClientStatus == nomad.AllocClientStatusFailed && allocation.ModifyIndex > job.Modified
		if !finished && !failed {
			continue
		}
		if groups == nil {
			groups = map[string]*progress{}
		}
		group := cmp.Or(groups[allocation.Group], &progress{})
		groups[allocation.Group] = group
		if finished {
			group.finished++
		} else if allocation.DesiredStatus == nomad.AllocDesiredStatusRun {
			group.running = true
		}
	}
	for _, allocation := range job.Allocations {
		if group := groups[allocation.Group]; group != nil && allocation.Live() {
			group.running = true
		}
	}
	return groups
}

// freeze marks those of a job's items that cannot be changed without running finished allocations again.
func freeze(job *cluster.GPUJob, items []*Item) {
	for name, group := range progressOf(job) {
		partlyFinished := group.running || slices.ContainsFunc(items, func(item *Item) bool {
			return item.Group == name && group.finished > 0 && group.finished < item.demands[0].wanted && !item.isHeld()
		})
		for _, item := range items {
			switch {
			case item.kind != groupKind || item.Group == name:
				item.frozen = item.frozen || group.finished > 0
			case partlyFinished:
				item.frozen, item.awaitsSibling = true, item.isHeld()
			}
		}
	}
}

// retireFinished returns the edit that must end any other edit of a job's groups.
func retireFinished(job *cluster.GPUJob) edit {
	return func(edited *jobspec.Job) []Start {
		for name, done := range progressOf(job) {
			group := edited.Group(name)
			if job.Groups > 1 && group != nil && !done.running && done.finished >= max(jobspec.Count(group), 1) {
				jobspec.Retire(group)
			}
		}
		return nil
	}
}

// mustNotChange reports whether the item is left to Nomad, so that no finished allocation runs again.
func (item *Item) mustNotChange() bool {
	return item.frozen && (!item.isHeld() || item.awaitsSibling || item.hasFinishedWhileHeld())
}

// hasFinishedWhileHeld reports whether all of a job's work has ended by itself between a hold and its eviction, as it
// can if a leader dies there. Releasing it would run it again.
func (item *Item) hasFinishedWhileHeld() bool {
	d, keeper := item.demands[0], item.Job.Keeper
	if item.kind == childKind {
		return keeper != nil && keeper.Active && len(item.demands) == 1 && item.Job.Groups == len(d.members)+1 &&
			item.anyMember(func(m member) bool { return m.Count > 0 && m.finished >= m.Count })
	}
	return item.Job.Groups == 1 && d.wanted > 0 && d.members[0].finishedWhileHeld >= d.wanted
}
