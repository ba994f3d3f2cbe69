package operator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/quota"
	"github.com/prorata-gpu/prorata/operator/workload"
)

// countsAgainstQuotas reports whether a job asks for any device that is a GPU or an NPU, of any plugin.
func countsAgainstQuotas(snapshot *cluster.Snapshot, job *jobspec.Job) bool {
	return slices.ContainsFunc(job.Demands(), func(d *jobspec.Demand) bool {
		return slices.ContainsFunc(d.Unsized.Blocks, func(block jobspec.Block) bool {
			return planner.IsAccelerator(snapshot, block.Name)
		})
	})
}

// awaitFirstRound reviews the workloads if that has never been done, as when the operator has only just become ready.
func (o *Operator) awaitFirstRound(ctx context.Context) error {
	if !o.workloads.hasQuotas() || o.workloads.current() != nil {
		return nil
	}
	if !o.lockQueue(ctx) {
		return Unready{ctx.Err()}
	}
	defer o.unlockQueue()
	o.workloads.review(ctx, o.policy())
	return nil
}

// applyQuotas caps or holds what may not start yet, and tells the caller why. canaries has the number that Nomad would
// place, by group.
func (a *admission) applyQuotas(canaries map[string]int) admissionResult {
	described := cluster.NewGPUJob(a.job)
	if !a.workloads.hasQuotas() || described == nil || a.job.Stopped() {
		return admissionResult{}
	}
	described.Submitted, described.Dead = time.Now(), false
	submission := workload.Submission{Job: a.view.WithState(described), Canaries: canaries, DryRun: a.Plan}
	if a.current != nil && !a.current.Stopped() {
		submission.Previous = cluster.NewGPUJob(a.current)
	}
	result := a.workloads.admit(a.job, submission)
	if len(a.gangs) == 0 { // the gang queue gives its own reason
		a.noteHeld(result.round, result.Waiting)
	}
	if len(result.Waiting) > 0 {
		a.noteRemovedGroups()
	}
	return result
}

// refusal returns an error for a system job's update that would exceed a limit. Unlike a service's, it cannot be held
// without stopping the job.
func (r admissionResult) refusal() error {
	for _, item := range r.Waiting {
		if item.System && item.UpdateHeld {
			why := r.round.Explain(item)
			return Refusal{fmt.Errorf("the job would be stopped on every node, because %s; %s", why.Reason, why.Help)}
		}
	}
	return nil
}

// avoided returns the models that a group's new allocations must stay off.
func (r admissionResult) avoided(group string) []string {
	for _, start := range r.Starts {
		if start.Group == group {
			return start.Item.Avoid
		}
	}
	return nil
}

// noteRemovedGroups warns that a renamed group's allocations do not wait for their successors.
func (a *admission) noteRemovedGroups() {
	for _, name := range slices.Sorted(maps.Keys(a.running)) {
		if a.job.Group(name) == nil {
			a.note("group %q is no longer in the job, so Nomad stops its allocations at once, "+
				"although their successors are held", name)
		}
	}
}

// noteWaiting tells the caller why an unchanged job is still waiting. The round may be nil.
func (a *admission) noteWaiting(round *workload.Round) {
	if round != nil && round.Quotas != nil {
		a.noteHeld(round, round.ItemsOf(a.job.Key()))
	}
}

func (a *admission) noteHeld(round *workload.Round, items []*workload.Item) {
	const seeAlso = `See "prorata explain --cluster" and "prorata quota"`
	for _, item := range items {
		if !item.IsWaiting() {
			continue
		}
		group := a.job.Group(item.Group)
		if group != nil && len(a.running) > 0 && !item.UpdateHeld && jobspec.LosesAutoRevert(group) {
			a.note("auto_revert is off for group %q until all of it can start; if its deployment fails, revert the job",
				item.Group)
		}
		if item.Preempts && item.Priority > nomad.JobDefaultPriority {
			a.note("the job preempts those of its namespace that have a priority of %d or less, if that lets it start",
				item.Priority-quota.PriorityGap)
		}
		switch found := round.Explain(item); {
		case item.UpdateHeld:
			a.note("group %q is held, and its running allocations stay as they are until the update can start: %s. %s",
				item.Group, found.Reason, seeAlso)
		case found.NoRoom && !found.Busy:
			a.note("the job is held, but no job that ends would make room for it: %s; %s", found.Reason, found.Help)
		case item.Group == "" || item.Missing() == 1 && len(a.job.TaskGroups) == 1 && !item.IsRunning():
			a.note("the job is held, and starts by itself when it can: %s. %s", round.Reason(item), seeAlso)
		default:
			a.note("%d allocation(s) of group %q are held, and start by themselves when they can: %s. %s",
				item.WaitingAllocations(), item.Group, round.Reason(item), seeAlso)
		}
	}
}
