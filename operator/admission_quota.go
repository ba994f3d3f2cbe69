package operator

import (
	"context"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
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
	return result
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
