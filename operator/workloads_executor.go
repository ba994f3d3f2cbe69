package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/view"
	"github.com/prorata-gpu/prorata/operator/workload"
)

const (
	// maxChanges is how many jobs one round changes, apart from its victims. The next round goes on at once.
	maxChanges        = 64
	concurrentChanges = 4
)

// workloadExecutor carries one round out, with the operator's token.
type workloadExecutor struct {
	round     *workload.Round
	client    *nomad.Client
	view      *view.View
	planner   *planner.Planner
	assumed   *assumeCache
	notes     *workloadNotes
	metrics   *quotaMetrics
	log       hclog.Logger
	gathering map[string]bool
	// steerMu is the operator's.
	steerMu *sync.Mutex

	// written has the JobModifyIndex of each job that an eviction has changed.
	written map[jobspec.Key]uint64
}

func (e *workloadExecutor) clientFor(key jobspec.Key) jobClient { return jobClient{e.client, "", key} }

func (e *workloadExecutor) run(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	e.written = map[jobspec.Key]uint64{}
	e.evictAll(ctx)

	changes := slices.DeleteFunc(e.round.Changes(), func(change workload.Change) bool {
		_, evicted := e.written[change.Job.Key]
		return evicted
	})
	var tasks errgroup.Group
	tasks.SetLimit(concurrentChanges)
	changes = changes[:min(len(changes), maxChanges)]
	// Keep each job's room first, so that the scorer does not give it to a job that is steered sooner.
	kept := make([][]*assumption, len(changes))
	for i, change := range changes {
		kept[i] = e.keepRoom(change.Job.Key)
	}
	for i, change := range changes {
		tasks.Go(func() error {
			e.change(ctx, change, kept[i])
			return nil
		})
	}
	_ = tasks.Wait() // no task returns an error
}

func (e *workloadExecutor) keepRoom(job jobspec.Key) (kept []*assumption) {
	for _, item := range e.round.ItemsOf(job) {
		if seats := e.round.SeatsOf(item); len(seats) > 0 {
			kept = append(kept, e.assumed.assume(job, item.Group, seats))
		}
	}
	return kept
}

// change applies a change that evicts nothing, and records the result in the notes of the job's workloads.
func (e *workloadExecutor) change(ctx context.Context, change workload.Change, kept []*assumption) {
	started := map[workload.ID][]*assumption{}
	assume := func(start workload.Start) {
		started[start.Item.ID] = append(started[start.Item.ID],
			e.assumed.assume(change.Job.Key, start.Group, start.Seats))
	}
	for _, start := range change.Starts {
		assume(start)
	}
	if edit := change.Edit; edit != nil {
		change.Edit = func(job *jobspec.Job) []workload.Start {
			starts := edit(job)
			e.steerMu.Lock()
			defer e.steerMu.Unlock()
			e.assumed.forget(kept)
			for _, start := range starts {
				assume(e.steer(job, start))
			}
			return starts
		}
	}
	_, err := e.write(ctx, change, change.Job.Modified)
	e.assumed.forget(kept)
	for id, assumptions := range started {
		if err != nil {
			e.assumed.forget(assumptions)
			continue
		}
		e.notes.update(id, func(note *workloadNote) { note.starts = assumptions })
		e.metrics.releases.Inc()
		e.log.Info("released a waiting job", "job", id.String(), "group", id.Group)
	}
	if err != nil {
		e.fail(ctx, change, err, func(note *workloadNote) { note.pauseFor(describeFailure(err)) })
	}
}

// steer gives a start's group hints, and returns the start with the seats that they lead to.
func (e *workloadExecutor) steer(job *jobspec.Job, start workload.Start) workload.Start {
	situation := planner.Situation{Promised: append(e.assumed.pendingPlacements(), e.round.Reserved(job.Key())...)}
	situation.Snapshot = e.view.Snapshot()
	group := job.Group(start.Group)
	if !isSteerable(situation.Snapshot, job, group) {
		return start
	}
	steering := groupHints{
		job: job, group: group, wanted: len(start.Seats), allocations: start.Item.Job.Allocations,
		frozen: func(*nomad.Task) bool { return start.Running }, gathering: e.gathering, avoid: start.Item.Avoid,
	}.write(e.planner, situation)
	e.planner.Learn(steering)
	if len(steering.Seats) == len(start.Seats) {
		start.Seats = steering.Seats
	}
	return start
}

// write makes a change's edit and scales, on the condition that the job has a JobModifyIndex. It returns the new one.
func (e *workloadExecutor) write(ctx context.Context, change workload.Change, modified uint64) (_ uint64, err error) {
	if change.Edit == nil && len(change.Scales) == 0 && !change.Finish {
		return modified, nil
	}
	client := e.clientFor(change.Job.Key)
	// The next round must not act on the old version.
	defer refreshJob(ctx, e.view, change.Job.Key, e.log)
	if change.Finish {
		return 0, client.stop(ctx, modified)
	}
	if change.Edit != nil {
		return client.edit(ctx, modified, change.Edit)
	}
	for _, scale := range change.Scales {
		modified, err = client.scale(ctx, scale, modified)
		if err != nil {
			break
		}
	}
	return modified, err
}

// fail notes an error on each of a job's workloads, unless it only means that the round is out of date.
func (e *workloadExecutor) fail(ctx context.Context, change workload.Change, err error, record func(*workloadNote)) {
	if errors.Is(err, errJobChanged) || nomadclient.StatusOf(err) == http.StatusNotFound || ctx.Err() != nil {
		return
	}
	e.log.Warn("cannot change a job", "job", change.Job.String(), "error", describeFailure(err))
	e.notes.update(workload.ID{Key: change.Job.Key}, record)
	for _, item := range e.round.ItemsOf(change.Job.Key) {
		if item.Group != "" {
			e.notes.update(item.ID, record)
		}
	}
}

func describeFailure(err error) string {
	if nomadclient.StatusOf(err) == http.StatusForbidden {
		return "the operator's ACL token is not allowed to change the job; it needs submit-job, alloc-lifecycle, " +
			"and access to the job's volumes"
	}
	return fmt.Sprintf("the operator cannot change the job: %.300s", strings.Join(strings.Fields(err.Error()), " "))
}
