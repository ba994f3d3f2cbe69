package operator

import (
	"context"
	"errors"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// place steers a job that has passed its checks, and sends it.
func (a *admission) place(ctx context.Context) {
	frozen := a.keepLiveDevices()
	wanted := map[string]int{}
	for _, group := range a.job.TaskGroups {
		wanted[jobspec.Name(group)] = jobspec.Count(group)
	}
	if a.current != nil && !a.current.Stopped() {
		// A job that the user has not changed must not change: Nomad would run a finished batch job again.
		unchanged, kept := a.withCurrentDecisions(frozen)
		plan, err := a.plan(ctx, unchanged, true)
		if errors.Is(err, errCannotPlan) && (!kept || unchanged.Held()) {
			plan, err = &nomad.JobPlanResponse{}, nil // it is known to need new decisions, for all its allocations
		}
		if err != nil || kept && plan.Diff != nil && plan.Diff.Type == "None" && !unchanged.Held() {
			a.send(ctx, unchanged)
			return
		}
		if plan.Annotations != nil {
			isFrozen := func(task *nomad.Task) bool { return frozen[task] }
			for name, updates := range plan.Annotations.DesiredTGUpdates {
				wanted[name] = int(updates.Place + updates.Canary)
				if !slices.ContainsFunc(a.tasksOf(name), isFrozen) {
					wanted[name] += int(updates.DestructiveUpdate)
				}
			}
		}
	}

	steerings, assumptions := a.steer(wanted, frozen)
	var accepted bool
	if len(a.gangs) > 0 {
		accepted = a.placeGangs(ctx)
	} else {
		accepted = a.send(ctx, a.job)
	}
	if !accepted {
		a.assumed.forget(assumptions)
	} else if !a.Plan {
		for _, steering := range steerings {
			a.planner.Learn(steering)
		}
	}
}

func (a *admission) tasksOf(group string) []*nomad.Task {
	if found := a.job.Group(group); found != nil {
		return found.Tasks
	}
	return nil
}

// keepLiveDevices leaves the device blocks as they are in live allocations, wherever the user has not
// changed them: Nomad would replace those for a new hint. It returns the tasks for which it did.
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
		// They have been checked, but their counts may be older ones now.
		a.gangs, _ = a.job.WantedGangs(a.gangs[0].Since)
	}
	return frozen
}

// withCurrentDecisions returns the job with all the decisions that were made about its current version. It
// also reports whether all device blocks are as they were, most of which Nomad's diff leaves out.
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
	if len(a.gangs) > 0 {
		if gangs, _ := unchanged.WantedGangs(a.gangs[0].Since); !a.keepGangs(unchanged, gangs) {
			unchanged.Hold(a.keepQueueTime(gangs))
		}
	}
	return unchanged, kept
}

// steer hints each ordinary group at the scorer's choice for its new allocations.
func (a *admission) steer(
	wanted map[string]int, frozen map[*nomad.Task]bool,
) (steerings []planner.Steering, assumptions []*assumption) {
	// A system job goes everywhere, and a pattern's children come when no hint would still be true.
	if kind := a.job.Kind(); kind != nomad.JobTypeService && kind != nomad.JobTypeBatch || a.job.Launches() {
		return nil, nil
	}
	a.steerMu.Lock()
	defer a.steerMu.Unlock()
	situation := a.situation()
	for _, group := range a.job.TaskGroups {
		ask := a.job.Ask(group)
		isGang := slices.ContainsFunc(a.gangs, func(gang jobspec.Gang) bool { return gang.Group == ask.Group })
		if isGang || a.job.Opinionated(group) || !planner.AsksForShares(situation.Snapshot, ask) {
			continue
		}
		if wanted[ask.Group] == 0 {
			if a.current != nil {
				jobspec.KeepNodeHints(group, a.current)
			}
			continue
		}
		used := map[string]bool{}
		for _, allocation := range a.allocations {
			used[allocation.NodeID] = used[allocation.NodeID] || allocation.Live() && allocation.Group == ask.Group
		}
		steering := a.planner.Steer(situation, ask, wanted[ask.Group], a.Queue().Gathering, used)
		jobspec.HintNodes(group, planner.Nodes(steering.Seats), planner.Nodes(steering.Spares))
		for _, task := range group.Tasks {
			if !frozen[task] {
				jobspec.HintCards(task, planner.Cards(slices.Concat(steering.Seats, steering.Spares), task.Name))
			}
		}
		steerings = append(steerings, steering)
		situation.Promised = append(situation.Promised, steering.Seats...)
		if !a.Plan && len(a.gangs) == 0 {
			assumptions = append(assumptions, a.assumed.assume(a.job.Key(), ask.Group, steering.Seats))
		}
	}
	return steerings, assumptions
}

// send passes a job on. The view must show a gang before the next is planned.
func (a *admission) send(ctx context.Context, job *jobspec.Job) bool {
	if len(a.gangs) > 0 && !a.Plan {
		defer a.refresh(ctx, job.Key()) // even if the answer is lost, the job may be there
	}
	return a.Send(job, a.notes)
}
