package operator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// maxProbePlans bounds the single-node plans that are made to find the node that Nomad rejects.
const maxProbePlans = 32

// applyMoves returns a copy of a job with a review's moves applied. A release also adds GPU hints and the rank table. A
// replacement cannot, because that would restart the surviving members.
func applyMoves(snapshot *cluster.Snapshot, entry planner.Entry) *jobspec.Job {
	job := entry.Job.Copy()
	for _, move := range entry.Moves {
		job.Pin(move.Gang)
		if entry.Action != planner.Release || move.Count == 0 {
			continue
		}
		job.Teach(move.Group, ranksOf(snapshot, job, move.Gang))
		if group := job.Group(move.Group); !job.Opinionated(group) {
			for _, task := range group.Tasks {
				jobspec.HintCards(task, planner.Cards(move.Seats, task.Name))
			}
		}
	}
	return job
}

func ranksOf(snapshot *cluster.Snapshot, job *jobspec.Job, gang jobspec.Gang) jobspec.Ranks {
	address := "unknown"
	if first := snapshot.Site(gang.Nodes[0]); first != nil {
		address = first.Address
	}
	return job.Ranks(gang, address)
}

// dryRun checks a pinned job with Nomad's plan API, which knows about ports, volumes and quotas. If a member would not
// be placed, it returns the rejected nodes with Nomad's reasons. Where Nomad cannot plan, it rejects no node: the
// release itself is then the test, and [jobClient.unplacedNodes] reads the result.
func dryRun(ctx context.Context, plan planFunc, job *jobspec.Job, moves []planner.Move) (map[string]string, error) {
	fullPlan, err := plan(ctx, job, false)
	if errors.Is(err, errCannotPlan) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	refused := map[string]string{}
	for _, move := range moves {
		failure := fullPlan.FailedTGAllocs[move.Group]
		if failure == nil {
			continue
		}
		nodes, found := planner.Nodes(move.Seats), false
		for _, node := range nodes[:min(len(nodes), maxProbePlans)] {
			probe, single := job.Copy(), move.Gang
			single.Nodes = []string{node}
			probe.Pin(single)
			group := probe.Group(move.Group)
			group.Count, group.Scaling = new(1), nil
			response, err := plan(ctx, probe, false)
			if err != nil {
				return nil, err
			}
			if failure := response.FailedTGAllocs[move.Group]; failure != nil {
				refused[node], found = Shortfall(failure), true
			}
		}
		for _, node := range nodes {
			if !found {
				refused[node] = Shortfall(failure)
			}
		}
	}
	return refused, nil
}

// updateRanks publishes the new rank table after a replacement. If the group cannot have a variable, the table goes in
// the job, which restarts the survivors on their nodes.
func (o *Operator) updateRanks(
	ctx context.Context, snapshot *cluster.Snapshot, job *jobspec.Job, moves []planner.Move,
) error {
	for _, move := range moves {
		if len(move.Seats) == 0 {
			continue
		}
		ranks := ranksOf(snapshot, job, move.Gang)
		if ranks.Path == "" {
			job.Teach(move.Group, ranks)
		} else if err := o.ownClient(job.Key()).storeRanks(ctx, ranks); err != nil {
			return fmt.Errorf("cannot write the ranks to the Nomad variable %s: %w", ranks.Path, err)
		}
	}
	return nil
}

// storeRanks writes a rank table to a variable. It replaces older tables, and keeps the user's own items.
func (c jobClient) storeRanks(ctx context.Context, ranks jobspec.Ranks) error {
	// Peek reports a denied read as a missing variable. That is safe, because the write is then denied too, or
	// conflicts.
	variable, _, err := c.client.Variables().Peek(ranks.Path, c.queryOptions(ctx))
	if err != nil {
		return err
	}
	if variable == nil || variable.Items == nil {
		variable = &nomad.Variable{Namespace: c.key.Namespace, Path: ranks.Path, Items: nomad.VariableItems{}}
	}
	maps.DeleteFunc(variable.Items, func(item, _ string) bool {
		return strings.HasPrefix(item, jobspec.RankItemPrefix)
	})
	variable.Items[ranks.Item] = ranks.Plan
	_, _, err = c.client.Variables().CheckedUpdate(variable, c.writeOptions(ctx))
	return err
}

// unplacedNodes returns the nodes on which Nomad has not placed a member of a released job, with its reasons.
func (c jobClient) unplacedNodes(ctx context.Context, entry planner.Entry) map[string]string {
	// Evaluations come newest first. An error is ignored, since it costs only the reason.
	evaluations, _, _ := c.client.Jobs().Evaluations(c.key.ID, c.queryOptions(ctx))
	nodes := map[string]string{}
	for _, gang := range entry.Gangs {
		reason := "a member was not placed"
		for _, evaluation := range evaluations {
			if failure := evaluation.FailedTGAllocs[gang.Group]; failure != nil {
				reason = Shortfall(failure)
				break
			}
		}
		for _, member := range gang.Members {
			if member.State == planner.Unplaced {
				nodes[member.NodeID] = reason
			}
		}
	}
	return nodes
}

// firstReason picks one of the reasons for which nodes were refused, and always the same one.
func firstReason(refused map[string]string) string {
	return slices.Min(slices.Collect(maps.Values(refused)))
}
