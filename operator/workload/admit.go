package workload

import (
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// Submission is a job that is about to be registered.
type Submission struct {
	// Job has no caps, and has the allocations of its current version.
	Job *cluster.GPUJob
	// Previous is that version, or nil. A group that is waiting in it keeps its place in the queue.
	Previous *cluster.GPUJob
	// Canaries has the number that Nomad would place, by group.
	Canaries map[string]int
	DryRun   bool
}

// Admission is what a round has decided about a submission.
type Admission struct {
	// Change has the edit to make before the job is registered.
	Change
	// Started is how many allocations may start.
	Started int
	// Waiting are the job's workloads that cannot start in full.
	Waiting []*Item
	// Permit says whether the gang queue may release a job that has gangs.
	Permit planner.Permit
}

// Admit decides how much of a job may start at once, in the room that the round has left.
func (r *Round) Admit(s Submission) Admission {
	items := r.itemsOf(s.Job, nil)
	var undo []func()
	for _, item := range items {
		item.submitted, item.busy, item.frozen, item.awaitsSibling, item.Note = true, false, false, false, Note{}
		for _, d := range item.demands {
			d.canaries = s.Canaries[d.Name()]
			for _, allocation := range s.Job.Allocations {
				d.updated = max(d.updated, allocation.CreateIndex+1)
			}
			for i := range d.members {
				d.members[i].finished, d.members[i].blocked = 0, false
			}
		}
		if s.Previous != nil && item.kind != gangKind {
			for _, old := range s.Previous.Demands {
				if since := old.Members[0].Cap.Since; old.Name() == item.demands[0].Name() && !since.IsZero() {
					item.Since = since
				}
			}
		}
		item.addUpdate(r)
		item.addRequests(r)
		outcome, rollback := r.Pass.Admit(&item.Workload)
		item.Outcome, undo = outcome, append(undo, rollback)
	}
	if s.DryRun && len(undo) > 0 {
		undo[0]()
	}
	var admission Admission
	admission.Change, _ = r.changeOf(s.Job, items)
	for _, item := range items {
		admission.Started += len(item.Start)
		if item.Wait.Cause != "" {
			admission.Waiting = append(admission.Waiting, item)
		}
		if item.kind == gangKind {
			admission.Permit = r.permitOf(item)
		}
	}
	return admission
}
