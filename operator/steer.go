package operator

import (
	"context"
	"errors"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// place steers a validated job, and sends it.
func (a *admission) place(ctx context.Context) {
	frozen := a.keepLiveDevices()
	wanted := map[string]int{}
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

// withCurrentDecisions returns the job with the hints and pins of its registered version. It also reports whether all
// device blocks are unchanged, since Nomad's diff omits most of their fields.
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

// steer adds hints for the scorer's choice to each group that is not a gang.
func (a *admission) steer(
	wanted map[string]int, frozen map[*nomad.Task]bool,
) (steerings []planner.Steering, assumptions []*assumption) {
	// A system job runs on every node, and a parent job's children start too late for a hint to be valid.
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

// send forwards a job. For a job with gangs it then refreshes the view, which must show them before the next gang is
// planned.
func (a *admission) send(ctx context.Context, job *jobspec.Job) bool {
	if len(a.gangs) > 0 && !a.Plan {
		defer a.refresh(ctx, job.Key()) // the job may be registered even if the response is lost
	}
	return a.Send(job, a.notes)
}
