package workload

import (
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

// progress is how far a batch job's group has got.
type progress struct {
	finished int
	running  bool
}

// progressOf returns that of each group that has a finished allocation.
func progressOf(job *cluster.GPUJob) (groups map[string]progress) {
	for _, allocation := range job.Allocations {
		if !hasFinished(job, allocation) {
			continue
		}
		if groups == nil {
			groups = map[string]progress{}
		}
		groups[allocation.Group] = progress{finished: groups[allocation.Group].finished + 1}
	}
	for _, allocation := range job.Allocations {
		if group, ok := groups[allocation.Group]; ok && allocation.Live() {
			groups[allocation.Group] = progress{group.finished, true}
		}
	}
	return groups
}

// freeze marks those of a job's items that cannot be changed without running finished allocations again.
func freeze(job *cluster.GPUJob, items []*Item) {
	groups := progressOf(job)
	if len(groups) == 0 {
		return
	}
	goesOn := func(item *Item) bool {
		finished := groups[item.Group].finished
		return finished > 0 && finished < item.demands[0].wanted && !item.isHeld()
	}
	partlyFinished := slices.ContainsFunc(items, goesOn)
	for _, item := range items {
		item.awaitsSibling = partlyFinished && item.isHeld()
		item.frozen = item.kind != groupKind || partlyFinished || groups[item.Group].finished > 0
		for _, group := range groups {
			item.frozen = item.frozen || group.running
		}
	}
}

// retireFinished returns the edit that must end any other edit of a job's groups.
func retireFinished(job *cluster.GPUJob) edit {
	return func(edited *jobspec.Job) []Start {
		for name, done := range progressOf(job) {
			group := edited.Group(name)
			if job.Groups > 1 && group != nil && !done.running && done.finished >= jobspec.Count(group) {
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
