package operator

import (
	"context"
	"errors"
	"maps"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/quota"
	"github.com/prorata-gpu/prorata/operator/workload"
)

// evictAll evicts what is over a limit, and then the victims of each claim that Nomad has no objection to.
func (e *workloadExecutor) evictAll(ctx context.Context) {
	for _, victim := range e.round.OverLimit {
		if e.evict(ctx, []quota.Victim{victim}, "") {
			// Nomad may have put it on a model that it had no room for in its limit, and may do so again.
			e.notes.update(e.round.ItemOf(victim).ID, (*workloadNote).evictedForLimit)
		}
	}
	for _, item := range e.round.Items {
		nominated := len(item.Note.Nominated) > 0
		if len(item.Victims) > 0 {
			nominated = e.canStart(ctx, item) && e.evict(ctx, item.Victims, item.String()) || nominated
		}
		if item.Note.Reclaimed {
			e.notes.update(item.ID, func(note *workloadNote) {
				note.Reclaimed = item.Missing() > 0 || item.HasLeaving()
			})
		}
		if nominated {
			e.notes.update(item.ID, func(note *workloadNote) {
				if len(note.Nominated) == 0 {
					note.NominatedAt = e.round.Now
				}
				note.Nominated = slices.Concat(item.Start, item.Reserved)
			})
		}
	}
}

// evict holds all victims before it stops any, and reports whether it has stopped them all.
func (e *workloadExecutor) evict(ctx context.Context, victims []quota.Victim, claimant string) bool {
	changes := e.round.Evict(victims)
	unevictable := func(note *workloadNote) { note.Unevictable = true }
	for _, change := range changes {
		modified, written := e.written[change.Job.Key]
		if !written {
			modified = change.Job.Modified
		}
		modified, err := e.write(ctx, change, modified)
		e.written[change.Job.Key] = modified
		if err != nil {
			e.fail(ctx, change, err, unevictable)
			return false
		}
	}
	for _, change := range changes {
		if err := e.stop(ctx, change); err != nil {
			e.fail(ctx, change, err, unevictable)
			return false
		}
	}
	for _, victim := range victims {
		if victim.Reason == quota.ForGuarantee {
			e.notes.update(e.round.ItemOf(victim).ID, func(note *workloadNote) { note.Reclaimed = true })
		}
		e.metrics.countEviction(e.round.ItemOf(victim).Namespace, victim)
		var ids []string
		for _, allocation := range victim.Allocations {
			ids = append(ids, allocation.ID)
		}
		fields := []any{"job", e.round.ItemOf(victim).String(), "allocations", ids, "reason", string(victim.Reason)}
		if claimant != "" {
			fields = append(fields, "for", claimant)
		}
		e.log.Info("evicted a job's allocations", fields...)
	}
	return true
}

// stop has Nomad stop a change's allocations, as `nomad alloc stop` does, so each task gets its kill_timeout.
func (e *workloadExecutor) stop(ctx context.Context, change workload.Change) error {
	client := e.clientFor(change.Job.Key)
	for _, id := range change.Stop {
		if len(change.Scales) == 0 { // scaling to zero has stopped them
			if _, err := e.client.Allocations().Stop(&nomad.Allocation{ID: id}, client.queryOptions(ctx)); err != nil {
				return err
			}
		}
		e.notes.markStopping([]string{id})
	}
	return nil
}

// canStart has Nomad plan a claimant on the nodes where room is to be made for it, since only Nomad knows about ports,
// volumes and disks. It reports whether an eviction would lead to a start.
func (e *workloadExecutor) canStart(ctx context.Context, item *workload.Item) bool {
	refused, err := e.probe(ctx, item)
	switch {
	case err != nil:
		e.fail(ctx, workload.Change{Job: item.Job}, err,
			func(note *workloadNote) { note.pauseFor(describeFailure(err)) })
	case len(refused) > 0:
		e.log.Info("not evicting for a job that Nomad would not place",
			"job", item.String(), "why", firstReason(refused))
		e.notes.update(item.ID, func(note *workloadNote) { note.exclude(refused, noteLifetime) })
	}
	return err == nil && len(refused) == 0
}

// probe returns the nodes that Nomad refuses, with its reasons.
func (e *workloadExecutor) probe(ctx context.Context, item *workload.Item) (refused map[string]string, err error) {
	job, err := e.clientFor(item.Key).job(ctx)
	if err != nil {
		return nil, err
	}
	if err := e.checkReleasable(ctx, item, job); err != nil {
		return nil, err
	}
	refused = map[string]string{}
	for group, nodes := range e.round.ReservedNodes(item) {
		for _, node := range nodes[:min(len(nodes), maxProbePlans)] {
			probe := job.Probe(group, node)
			if probe == nil {
				return nil, errJobChanged
			}
			plan, err := e.clientFor(probe.Key()).plan(ctx, probe, false)
			switch status := nomadclient.StatusOf(err); {
			case err == nil && plan.FailedTGAllocs[group] != nil && !lacksOnlyCompute(plan.FailedTGAllocs[group]):
				refused[node] = Shortfall(plan.FailedTGAllocs[group])
			case errors.Is(err, errCannotPlan):
				return nil, nil
			case err != nil && status == 0:
				return nil, err
			} // any other error is about the probe, and says nothing about the job
		}
	}
	return refused, nil
}

// checkReleasable returns the error that releasing a held job would have, such as for a volume that the operator's
// token may not mount.
func (e *workloadExecutor) checkReleasable(ctx context.Context, item *workload.Item, job *jobspec.Job) error {
	if item.Job.IsChild() {
		return nil // it is only scaled
	}
	released := job.Copy()
	for _, name := range item.Groups() {
		if group := released.Group(name); group != nil {
			released.SetCap(group, jobspec.Cap{Allocations: jobspec.NoCap})
		}
	}
	if _, err := e.clientFor(item.Key).plan(ctx, released, false); !errors.Is(err, errCannotPlan) {
		return err
	}
	return nil
}

// lacksOnlyCompute reports whether a node is only out of CPU or memory, which the victims will free.
func lacksOnlyCompute(metric *nomad.AllocationMetric) bool {
	dimensions := slices.Collect(maps.Keys(metric.DimensionExhausted))
	return len(dimensions) > 0 && !slices.ContainsFunc(dimensions, func(dimension string) bool {
		return dimension != "cpu" && dimension != "cores" && dimension != "memory"
	})
}
