package operator

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/quota"
	"github.com/prorata-gpu/prorata/operator/teamview"
	"github.com/prorata-gpu/prorata/operator/workload"
)

var evictionTexts = map[quota.Reason]string{
	quota.ForGuarantee: "it was borrowing GPUs, and their owner has reclaimed them",
	quota.ForLimit:     "it was over its namespace's limit",
	quota.ForPriority:  "a job of a higher priority in its namespace has preempted it",
}

// teamWorkloads is the operator as a [teamview.Workloads].
type teamWorkloads struct{ operator *Operator }

func (t teamWorkloads) Quotas(ctx context.Context) (all teamview.AllQuotas, err error) {
	queue := t.operator.workloads
	all.Enabled = queue.hasQuotas()
	if !all.Enabled {
		return all, nil
	} else if err := t.operator.awaitFirstRound(ctx); err != nil {
		return all, err
	}
	round := queue.current()
	waitingJobs := round.WaitingJobs()
	for _, standing := range round.Standings {
		team := teamview.TeamQuota{Standing: standing}
		if standing.Model == "" {
			team.WaitingJobs = waitingJobs[standing.Namespace]
		}
		all.Teams = append(all.Teams, team)
	}
	for _, item := range round.Items {
		if item.IsWaiting() {
			all.Waiting = append(all.Waiting, waitingOf(item, round.Reason(item)))
		}
	}
	all.Cluster, all.ClusterWarnings = round.Demand, round.Warnings
	all.Warnings, all.FileWarnings = queue.quotas.problems()
	if round.Scaled {
		all.Warnings = append(all.Warnings,
			"the quota file guarantees more than the cluster has, so its guarantees are scaled")
	}
	return all, nil
}

func waitingOf(item *workload.Item, reason string) teamview.Waiting {
	return teamview.Waiting{
		Key: item.Key, Group: item.Group, Priority: item.Priority, Since: item.Since,
		Allocations: item.WaitingAllocations(), Reason: reason,
	}
}

func (t teamWorkloads) Pending(ctx context.Context, key jobspec.Key) (pending []teamview.Pending, err error) {
	job, err := t.operator.ownClient(key).job(ctx)
	if nomadclient.StatusOf(err) == http.StatusNotFound || err == nil && (job.Stopped() || job.Launches()) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	round, explained := t.roundOf(job), map[string]bool{}
	for _, item := range round.ItemsOf(key) {
		if why, ok := t.explain(round, item); ok {
			pending = append(pending, why)
			for _, group := range item.Groups() {
				explained[group] = true
			}
		}
	}
	// The rest is Nomad's to explain: groups without GPUs, and what only it knows, such as ports.
	_, modified, _ := job.Revision()
	described := t.operator.view.WithState(&cluster.GPUJob{Key: key, Modified: modified})
	if described.Blocked == nil {
		return pending, nil
	}
	for _, group := range slices.Sorted(maps.Keys(described.Blocked.FailedTGAllocs)) {
		failure := described.Blocked.FailedTGAllocs[group]
		if explained[group] || len(pending) > 0 && (job.Held() || isHeld(failure)) {
			continue
		}
		pending = append(pending, teamview.Pending{Waiting: teamview.Waiting{
			Key: key, Group: group, Priority: job.Urgency(), Since: job.Submitted(),
			Allocations: failure.CoalescedFailures + 1, Reason: "Nomad cannot place it: " + Shortfall(failure),
		}})
	}
	return pending, nil
}

// roundOf returns the operator's latest round if that has a job, and otherwise a round of that job alone.
func (t teamWorkloads) roundOf(job *jobspec.Job) *workload.Round {
	o := t.operator
	if round := o.workloads.current(); round != nil && len(round.ItemsOf(job.Key())) > 0 {
		return round
	}
	input := workload.Input{Snapshot: o.Cluster(), Gangs: o.policy(), Now: time.Now()}
	if described := cluster.NewGPUJob(job); described != nil && !described.Dead {
		input.Jobs = append(input.Jobs, o.view.WithState(described))
	}
	return new(workload.Queue).Run(input)
}

// explain is false if an item is not waiting, or only for a reason of Nomad's own.
func (t teamWorkloads) explain(round *workload.Round, item *workload.Item) (teamview.Pending, bool) {
	why := round.Explain(item)
	entries := t.operator.Queue().Entries
	gang := slices.IndexFunc(entries, func(e planner.Entry) bool { return e.Key == item.Key && e.Reason != "" })
	switch {
	case gang >= 0 && !why.NoRoom:
		why.Reason = entries[gang].Reason
	case !item.IsWaiting(), item.Note.Paused == workload.NotPlaced && item.Job.Blocked != nil:
		return teamview.Pending{}, false
	}
	return teamview.Pending{
		Waiting: waitingOf(item, why.Reason), Node: why.Node, Quota: why.Quota, Help: why.Help,
		Evicted: evictionTexts[item.EvictedFor()],
	}, true
}
