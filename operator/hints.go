package operator

import (
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// groupHints is a request to steer some new allocations of a group.
type groupHints struct {
	job    *jobspec.Job
	group  *nomad.TaskGroup
	wanted int
	// allocations are the job's.
	allocations []*cluster.Allocation
	// frozen reports whether a task's device blocks must stay as they are, because allocations are running with them.
	frozen    func(*nomad.Task) bool
	gathering map[string]bool
	// avoid has the models on which they would exceed a limit. A running group's blocks cannot exclude those.
	avoid []string
}

// isSteerable reports whether the operator gives a group hints.
func isSteerable(snapshot *cluster.Snapshot, job *jobspec.Job, group *nomad.TaskGroup) bool {
	// A system job runs on every node, and a parent job's children start too late for a hint to be valid.
	kind := job.Kind()
	return (kind == nomad.JobTypeService || kind == nomad.JobTypeBatch) && !job.Launches() &&
		!job.Opinionated(group) && planner.AsksForShares(snapshot, job.Ask(group))
}

// write asks the planner for placements, and adds the hints that lead Nomad to them.
func (h groupHints) write(p *planner.Planner, situation planner.Situation) planner.Steering {
	request := planner.Arrangement{
		Ask: h.job.Ask(h.group), Wanted: h.wanted, Apart: h.job.Kind() == nomad.JobTypeService, Gathering: h.gathering,
	}
	if len(h.avoid) > 0 {
		narrowed := h.job.Copy().Group(request.Group)
		jobspec.ExcludeModels(narrowed, h.avoid)
		request.Ask = h.job.Ask(narrowed)
	}
	for _, allocation := range h.allocations {
		if allocation.Live() && allocation.Group == request.Group {
			request.Live = append(request.Live, allocation)
		}
	}
	steering := p.Arrange(situation, request)
	jobspec.HintNodes(h.group, planner.Nodes(steering.Seats), planner.Nodes(steering.Spares))
	var separation planner.Separation
	if request.Apart && len(request.Live) == 0 {
		separation = planner.Separate(situation.Snapshot, steering.Seats)
	}
	for _, task := range h.group.Tasks {
		if !h.frozen(task) {
			jobspec.HintCards(task, planner.Cards(slices.Concat(steering.Seats, steering.Spares), task.Name))
			jobspec.PreferCards(task, separation.Preferred)
			jobspec.ExcludeShares(task, separation.Excluded)
		}
	}
	return steering
}
