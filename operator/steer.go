package operator

import (
	"context"
	"errors"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/workload"
)

// place steers a validated job, and sends it. An error is a [Refusal].
func (a *admission) place(ctx context.Context) error {
	frozen := a.keepLiveDevices()
	a.addSubgroups(frozen)
	wanted, canaries := map[string]int{}, map[string]int{}
	for _, group := range a.job.TaskGroups {
		wanted[jobspec.Name(group)] = jobspec.Count(group)
	}
	if a.current != nil && !a.current.Stopped() {
		// An unchanged job must be sent with its old hints. Any difference would make Nomad run a finished batch job
		// again.
		unchanged, kept := a.withCurrentDecisions(frozen)
		plan, err := a.plan(ctx, unchanged, true)
		if errors.Is(err, errCannotPlan) && (!kept || unchanged.Held()) {
			// Without a plan, assume that all its allocations need new decisions.
			plan, err = &nomad.JobPlanResponse{}, nil
		}
		if err != nil {
			a.send(ctx, unchanged) // so that the caller gets Nomad's own error
			return nil             //nolint:nilerr // as above
		}
		if kept && plan.Diff != nil && plan.Diff.Type == "None" && !unchanged.Held() {
			a.sendUnchanged(ctx, unchanged)
			return nil
		}
		if plan.Annotations != nil {
			isFrozen := func(task *nomad.Task) bool { return frozen[task] }
			for name, updates := range plan.Annotations.DesiredTGUpdates {
				wanted[name], canaries[name] = int(updates.Place+updates.Canary), int(updates.Canary)
				if !slices.ContainsFunc(a.tasksOf(name), isFrozen) {
					wanted[name] += int(updates.DestructiveUpdate)
				}
			}
		}
	}

	var admitted admissionResult
	if len(a.gangs) == 0 {
		admitted = a.applyQuotas(canaries)
		if err := admitted.refusal(); err != nil {
			return err
		}
		a.limitToStarts(wanted, admitted)
	}
	steerings, assumptions := a.steer(wanted, frozen, admitted)
	var accepted bool
	if len(a.gangs) > 0 {
		accepted = a.placeGangs(ctx)
	} else {
		accepted = a.send(ctx, a.job)
	}
	if accepted && !a.Plan && needsSecondEvaluation(a.job, admitted.Starts) {
		_ = a.ownClient(a.job.Key()).evaluate(ctx) // otherwise the leader tries again
	}
	if !accepted {
		a.assumed.forget(assumptions)
	} else if !a.Plan {
		for _, steering := range steerings {
			a.planner.Learn(steering)
		}
	}
	return nil
}

func (a *admission) tasksOf(group string) []*nomad.Task {
	if found := a.job.Group(group); found != nil {
		return found.Tasks
	}
	return nil
}

// keepLiveDevices copies the device blocks of live allocations wherever the user has not changed them, because a new
// hint would make Nomad replace the allocation. It returns the tasks whose blocks it kept.
func (a *admission) keepLiveDevices() map[*nomad.Task]bool {
	frozen := map[*nomad.Task]bool{}
	for _, group := range a.job.TaskGroups {
		for _, task := range group.Tasks {
			frozen[task] = slices.ContainsFunc(a.running[jobspec.Name(group)], func(version *jobspec.Job) bool {
				return a.job.KeepDevices(group, task, version)
			})
		}
	}
	if len(a.gangs) > 0 {
		// The gangs were validated already, but their blocks may now have the older counts.
		a.gangs, _ = a.job.WantedGangs(a.gangs[0].Since)
	}
	return frozen
}

// addSubgroups gives the job the subgroups that let its sizes hold on other models.
func (a *admission) addSubgroups(frozen map[*nomad.Task]bool) {
	resubmitted := a.current != nil && !a.current.Stopped()
	if kind := a.job.Kind(); a.job.Launches() || kind == nomad.JobTypeSystem || kind == nomad.JobTypeSysbatch {
		for _, group := range a.job.TaskGroups {
			for _, task := range group.Tasks {
				// The subgroups follow from the group's own model, so that must not change with what is free today.
				frozen[task] = frozen[task] || resubmitted && a.job.KeepDevices(group, task, a.current)
			}
		}
		workload.Cover(a.job, a.view.Snapshot(), a.workloads.hasQuotas())
	} else if resubmitted && len(a.gangs) == 0 {
		a.job.KeepSubgroups(a.current)
	}
	for _, group := range a.job.TaskGroups {
		for _, subgroup := range a.job.Subgroups(jobspec.Name(group)) {
			for _, task := range subgroup.Tasks {
				frozen[task] = true
			}
		}
	}
}

// withCurrentDecisions returns the job with the hints, caps and pins of its registered version. It also reports whether
// all device blocks are unchanged, since Nomad's diff omits most of their fields.
func (a *admission) withCurrentDecisions(frozen map[*nomad.Task]bool) (unchanged *jobspec.Job, kept bool) {
	unchanged, kept = a.job.Copy(), true
	for g, group := range unchanged.TaskGroups {
		jobspec.KeepNodeHints(group, a.current)
		for t, task := range group.Tasks {
			if !frozen[a.job.TaskGroups[g].Tasks[t]] && len(jobspec.Devices(task)) > 0 {
				kept = unchanged.KeepDevices(group, task, a.current) && kept
			}
		}
	}
	unchanged.KeepCaps(a.current)
	if len(a.gangs) > 0 {
		if gangs, _ := unchanged.WantedGangs(a.gangs[0].Since); !a.keepGangs(unchanged, gangs) {
			unchanged.Hold(a.keepQueueTime(gangs))
		}
	}
	return unchanged, kept
}

// steer adds hints for the scorer's choice to each group that is not a gang. The hinted placements replace those that
// quotas have kept for the job.
func (a *admission) steer(
	wanted map[string]int, frozen map[*nomad.Task]bool, admitted admissionResult,
) (steerings []planner.Steering, assumptions []*assumption) {
	a.steerMu.Lock()
	defer a.steerMu.Unlock()
	assumptions = admitted.assumptions
	situation := planner.Situation{Promised: a.assumed.pendingPlacements(admitted.assumptions...)}
	situation.Snapshot = a.view.Snapshot()
	if admitted.round != nil {
		situation.Promised = append(situation.Promised, admitted.round.Reserved(a.job.Key())...)
	}
	for _, group := range a.job.TaskGroups {
		name := jobspec.Name(group)
		isGang := slices.ContainsFunc(a.gangs, func(gang jobspec.Gang) bool { return gang.Group == name })
		if isGang || !isSteerable(situation.Snapshot, a.job, group) {
			continue
		}
		if wanted[name] == 0 {
			if a.current != nil {
				jobspec.KeepNodeHints(group, a.current)
			}
			continue
		}
		steering := groupHints{
			job: a.job, group: group, wanted: wanted[name], allocations: a.view.Allocations(a.job.Key()),
			frozen: func(task *nomad.Task) bool { return frozen[task] }, gathering: a.Queue().Gathering,
			avoid: admitted.avoided(name),
		}.write(a.planner, situation)
		steerings = append(steerings, steering)
		situation.Promised = append(situation.Promised, steering.Seats...)
		kept := slices.IndexFunc(assumptions, func(assumed *assumption) bool { return assumed.group == name })
		if kept >= 0 {
			a.assumed.move(assumptions[kept], steering.Seats)
		} else if !a.Plan && len(a.gangs) == 0 && admitted.round == nil {
			assumptions = append(assumptions, a.assumed.assume(a.job.Key(), name, steering.Seats))
		}
	}
	return steerings, assumptions
}

// limitToStarts lowers the number of allocations to steer in each capped group, and adds those of new subgroups.
func (a *admission) limitToStarts(wanted map[string]int, admitted admissionResult) {
	for _, group := range a.job.TaskGroups {
		if jobspec.CapOf(group).Allocations != jobspec.NoCap {
			wanted[jobspec.Name(group)] = 0
		}
	}
	for _, start := range admitted.Starts {
		if group := a.job.Group(start.Group); len(a.job.Subgroups(start.Item.Group)) > 0 ||
			wanted[jobspec.Name(group)] == 0 {
			wanted[start.Group] = len(start.Seats)
		}
	}
}

// send forwards a job. For a job with gangs it then refreshes the view, which must show them before the next gang is
// planned.
func (a *admission) send(ctx context.Context, job *jobspec.Job) bool {
	if len(a.gangs) > 0 && !a.Plan {
		defer refreshJob(ctx, a.view, job.Key(), a.Log) // the job may be registered even if the response is lost
	}
	return a.Send(job, a.notes)
}

// sendUnchanged avoids a new version of a job that the leader may have written last. Nomad makes one whenever the token
// differs, and would then run a batch job's finished allocations again.
func (a *admission) sendUnchanged(ctx context.Context, job *jobspec.Job) {
	a.noteWaiting(a.workloads.current())
	described := cluster.NewGPUJob(job)
	rewritten := described != nil && (a.workloads.hasQuotas() ||
		slices.ContainsFunc(described.Demands, (*jobspec.Demand).Sized))
	if rewritten && a.Evaluate != nil && !job.Launches() {
		a.Evaluate(a.notes)
	} else {
		a.send(ctx, job)
	}
}
