package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/view"
)

const (
	// The queue is reviewed after each change, but rests for this long in between, and is reviewed after
	// the longest rest in any case: priorities grow, and promises run out.
	shortestRest = 100 * time.Millisecond
	longestRest  = time.Second
	// shunFor is how long a job keeps off a node on which Nomad would not have it.
	shunFor = 10 * time.Second
	// Where Nomad cannot plan, each try of a node starts and stops the other members. So the time off it is longer,
	// and doubles with each rollback.
	firstRollbackShun = 30 * time.Second
	maxRollbackShun   = 10 * time.Minute
)

// note is what the leader has noticed of a job. A new leader does as well without.
type note struct {
	broken     time.Time
	shunned    map[string]string
	shunsEnd   time.Time
	failure    condition.Condition
	retryAfter time.Time
	// denied says what the operator's token needs for the action that Nomad last refused it.
	denied string
	// rollbackShun is the time for which the last rollback's nodes were shunned.
	rollbackShun time.Duration
}

func (n *note) shun(nodes map[string]string, period time.Duration) {
	maps.Copy(n.shunned, nodes)
	n.shunsEnd = time.Now().Add(period)
}

func (n *note) clearFailure() {
	n.failure.Set(nil)
	n.denied = ""
}

// needs names the rights that an action takes.
func needs(action planner.Action) string {
	switch action {
	case planner.Clear:
		return "alloc-lifecycle"
	case planner.Replace:
		return "submit-job, the rights to the job's volumes, and write on the variables nomad/jobs/*"
	default:
		return "submit-job and the rights to the job's volumes"
	}
}

func (o *Operator) takeTurn(ctx context.Context) bool {
	select {
	case o.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (o *Operator) endTurn() { <-o.turn }

func (o *Operator) policy() planner.Policy {
	return planner.Policy{Network: o.network.Get(), Aging: o.Aging, Patience: o.Patience}
}

func (o *Operator) memory(now time.Time) map[jobspec.Key]planner.Memory {
	memory := map[jobspec.Key]planner.Memory{}
	for key, n := range o.notes {
		if now.After(n.shunsEnd) {
			clear(n.shunned)
		}
		memory[key] = planner.Memory{Broken: n.broken, Shunned: n.shunned}
	}
	return memory
}

// runQueue reviews the queue on every operator, so that each can show it, and acts on the leader.
func (o *Operator) runQueue(ctx context.Context) {
	var states publisher
	for rest := time.Duration(0); wait.Sleep(ctx, rest); {
		start := time.Now()
		if o.Ready() == nil {
			o.pass(ctx, func(planner.Entry) bool { return o.Leading() })
			states.publish(ctx, o)
		}
		rest = min(max(time.Since(start), shortestRest), longestRest) // a long queue leaves admission its turns
		select {
		case <-ctx.Done():
		case <-o.view.Changed():
		case <-time.After(longestRest):
		}
	}
}

// pass reviews the queue once, and acts on the entries that it may.
func (o *Operator) pass(ctx context.Context, may func(planner.Entry) bool) {
	if !o.takeTurn(ctx) {
		return
	}
	defer o.endTurn()
	now, at := time.Now(), o.situation()
	queue := o.planner.Review(at, o.policy(), o.memory(now), now)

	if unmatched := o.network.Get().Info.Unmatched(at.Snapshot); !slices.Equal(unmatched, o.unmatched) {
		o.unmatched = unmatched
		if len(unmatched) > 0 {
			o.Log.Warn("some servers of the topology match no node's address or name, so no gang is placed on them",
				"count", len(unmatched), "first", unmatched[0])
		}
	}

	notes, denied := map[jobspec.Key]*note{}, ""
	for i := range queue.Entries {
		entry := &queue.Entries[i]
		n := o.notes[entry.Key]
		if n == nil {
			n = &note{shunned: map[string]string{}}
		}
		if notes[entry.Key] = n; entry.Phase != planner.PhaseRepairing && entry.Action != planner.Requeue {
			n.broken = time.Time{}
		} else if n.broken.IsZero() {
			n.broken = now
		}
		if entry.Phase == planner.PhaseRunning {
			n.rollbackShun = 0
		}
		if entry.Action == "" && len(n.shunned) == 0 {
			n.clearFailure()
		} else if entry.Action != "" && now.After(n.retryAfter) && may(*entry) {
			o.attend(ctx, at.Snapshot, *entry, n)
		}
		if err := n.failure.Err(); err != nil {
			entry.Reason += "; " + err.Error()
		}
		denied = cmp.Or(denied, n.denied)
	}
	o.warnings.set("gangs", denied)
	o.notes = notes
	o.queue.Store(&queue)
}

// errUnsettled means that Nomad has yet to act on a job, or the view to show that it has.
var errUnsettled = errors.New("the job has not settled")

// attend acts on one entry, and notes how that went.
func (o *Operator) attend(ctx context.Context, snapshot *cluster.Snapshot, entry planner.Entry, n *note) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	refused, err := o.act(ctx, snapshot, entry, n)
	log := o.Log.With("job", entry.String(), "action", string(entry.Action))
	switch status := nomadclient.StatusOf(err); {
	case errors.Is(err, errUnsettled) || errors.Is(ctx.Err(), context.Canceled):
	case len(refused) > 0:
		log.Info("Nomad would not place a member", "nodes", len(refused), "why", slices.Min(slices.Collect(maps.Values(refused))))
	case err == nil:
		n.clearFailure()
		o.metrics.actions.WithLabelValues(string(entry.Action)).Inc()
		log.Info("tended a gang", "why", entry.Reason)
	default:
		if status == http.StatusForbidden {
			n.denied = fmt.Sprintf("the token may not %s a gang, which needs %s", entry.Action, needs(entry.Action))
			err = fmt.Errorf("%s: %w", n.denied, err)
		}
		if n.failure.Set(fmt.Errorf("the operator cannot %s it: %.300s", entry.Action, err.Error())) {
			log.Warn("cannot tend a gang", "error", err)
		}
		n.retryAfter = time.Now().Add(longestRest)
		if status == http.StatusForbidden || status == http.StatusBadRequest {
			// This will not pass by itself, so the job must not keep others from its nodes meanwhile.
			refused = map[string]string{}
			for _, move := range entry.Moves {
				for _, seat := range move.Seats {
					refused[seat.Node] = "it refuses the job"
				}
			}
		}
	}
	if len(refused) > 0 {
		n.shun(refused, shunFor)
	}
}

// act does what a review has found to be due. Each step is one write that holds only if the job is
// still the one reviewed, so a leader that dies anywhere leaves a job that the next can read.
func (o *Operator) act(
	ctx context.Context, snapshot *cluster.Snapshot, entry planner.Entry, n *note,
) (refused map[string]string, err error) {
	self := o.self(entry.Key)
	if err := self.settled(ctx, entry.Job); err != nil {
		return nil, err
	}
	var job *jobspec.Job
	switch entry.Action {
	case planner.Clear:
		return nil, self.stopMembers(ctx, entry.Job)
	case planner.Requeue:
		if entry.Phase == planner.PhaseStarting && o.cannotPlan.Err() != nil {
			n.rollbackShun = min(max(2*n.rollbackShun, firstRollbackShun), maxRollbackShun)
			n.shun(self.unplacedNodes(ctx, entry), n.rollbackShun)
		}
		gangs := slices.Clone(entry.Job.Gangs)
		for i := range gangs {
			// Only a gang that never got going keeps its place: time spent running earns no priority.
			if entry.Phase != planner.PhaseStarting {
				gangs[i].Since = time.Now().UTC().Truncate(time.Millisecond)
			}
		}
		job = entry.Job.Copy()
		job.Hold(gangs)
	default:
		job = pinned(snapshot, entry)
		if refused, err = rehearse(ctx, o.planAsSelf, job, entry.Moves); err != nil || len(refused) > 0 {
			return refused, err
		}
	}
	if entry.Action == planner.Replace {
		if err := o.reteach(ctx, snapshot, job, entry.Moves); err != nil {
			return nil, err
		}
	}
	defer o.refresh(ctx, entry.Key)
	return nil, self.amend(ctx, job)
}

func (o *Operator) refresh(ctx context.Context, key jobspec.Key) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestTurnWait)
	defer cancel()
	if err := o.view.Refresh(ctx, key); err != nil && nomadclient.StatusOf(err) != http.StatusNotFound {
		o.Log.Warn("cannot read a job back", "job", key.String(), "error", err)
	}
}

// settled checks that Nomad's scheduler has had its try at a job, and that the review saw the outcome.
func (a actor) settled(ctx context.Context, job *cluster.Job) error {
	evaluations, _, err := a.client.Jobs().Evaluations(a.key.ID, a.query(ctx))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(evaluations, func(e *nomad.Evaluation) bool {
		return e.Status == nomad.EvalStatusPending && e.WaitUntil.IsZero() && e.Wait == 0
	}) {
		return errUnsettled
	}
	stubs, err := a.allocations(ctx)
	if err != nil {
		return err
	}
	seen := map[string]*cluster.Allocation{}
	for _, allocation := range job.Allocations {
		seen[allocation.ID] = allocation
	}
	for _, stub := range stubs {
		if was := seen[stub.ID]; was == nil || was.DesiredStatus != stub.DesiredStatus || was.Over() != view.Allocation(stub).Over() {
			return errUnsettled
		}
	}
	return nil
}

// stopMembers ends what is left of a held job's gangs. Nomad keeps an allocation that it cannot replace.
func (a actor) stopMembers(ctx context.Context, job *cluster.Job) error {
	// An allocation that is stopped under a job that has been released since would be a lost member.
	_, reviewed, _ := job.Revision()
	if now, err := a.job(ctx); err != nil {
		return err
	} else if _, modified, _ := now.Revision(); modified != reviewed {
		return errUnsettled
	}
	for _, allocation := range job.Allocations {
		if allocation.Live() && slices.ContainsFunc(job.Gangs, func(gang jobspec.Gang) bool { return gang.Group == allocation.Group }) {
			if _, err := a.client.Allocations().Stop(&nomad.Allocation{ID: allocation.ID}, a.query(ctx)); err != nil {
				return fmt.Errorf("stop allocation %.8s, which needs alloc-lifecycle: %w", allocation.ID, err)
			}
		}
	}
	return nil
}
