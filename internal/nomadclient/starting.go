package nomadclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

// ErrVolumes means that a task has volumes which cannot be given to it.
var ErrVolumes = errors.New("cannot mount the task's volumes")

// Starting is a task for which Nomad is reserving shares.
type Starting struct {
	api.Task
	Meta Meta
	// Blocks are all of its device blocks.
	Blocks []api.Block
}

// StartingTask returns the task that Nomad is starting on the given sorted share IDs, or the zero value if the token
// cannot see it. mountPoints lists the mount points of Nomad's client. It retries until ctx ends, and is safe to call
// concurrently with the other methods.
func (n *Node) StartingTask(ctx context.Context, ids []string, mountPoints func() []string) (Starting, error) {
	var lastErr error
	for {
		task, err := n.startingTask(ctx, ids, mountPoints)
		if err == nil || StatusOf(err) == http.StatusForbidden {
			return task, err
		}
		if !wait.Sleep(ctx, 250*time.Millisecond) {
			return task, cmp.Or(lastErr, err) // prefer the previous error, since the last attempt was cancelled
		}
		lastErr = err
	}
}

func (n *Node) startingTask(ctx context.Context, ids []string, mountPoints func() []string) (Starting, error) {
	id, err := n.nodeID(ctx)
	if err != nil {
		return Starting{}, err
	}
	// Query afresh. The listing from Claims may be stale, which could give a task its predecessor's volumes.
	query := new(nomad.QueryOptions).WithContext(ctx)
	allocations, _, err := n.client.Nodes().Allocations(id, query)
	if err != nil {
		return Starting{}, requestError("list the node's allocations", "node:read", err)
	}
	allocation, name, err := findStarting(allocations, ids)
	if allocation == nil {
		return Starting{}, err
	}
	_, task := definitionOf(allocation, name)
	found := Starting{
		Task:   api.Task{Driver: task.Driver, Peers: peersOf(allocation, name, allocations)},
		Meta:   metaOf(allocation, name),
		Blocks: blocksOf(allocation, func(other string) bool { return other == name }),
	}
	if len(task.VolumeMounts) == 0 {
		return found, nil
	}
	node, _, err := n.client.Nodes().Info(id, query)
	if err == nil {
		found.Volumes, err = volumesOf(allocation, name, node, mountPoints())
	}
	if err != nil {
		return Starting{}, fmt.Errorf("%w: %w", ErrVolumes, err)
	}
	return found, nil
}

// findStarting returns the allocation and the task for which Nomad reserves some shares, or nil.
func findStarting(allocations []*nomad.Allocation, ids []string) (found *nomad.Allocation, name string, err error) {
	var hasVolumes, contested bool
	var poststop *nomad.Allocation
	var poststopName string
	for _, allocation := range allocations {
		for _, claim := range claimsOf(allocation) {
			if !slices.Equal(claim.ShareIDs, ids) || claim.Meta.Unread {
				continue
			}
			if isPendingPoststop(allocation, claim) {
				poststop, poststopName = allocation, claim.Task.Name
			}
			switch {
			case allocation.ClientTerminalStatus():
			case !claim.Stopping:
				found = allocation
				name = claim.Task.Name
				hasVolumes = claim.HasVolumes
			case claim.Started.IsZero():
				contested = true
			}
		}
	}
	if found == nil {
		return poststop, poststopName, nil
	}
	// Nomad has reassigned the shares of a task that never started, and that task may be the one that is reserving. It
	// must not get the new task's volumes.
	if contested && hasVolumes {
		return nil, "", fmt.Errorf("%w: another task, which was stopped before it started, still has the same shares",
			ErrVolumes)
	}
	return found, name, nil
}

// isPendingPoststop reports whether a claim's task is one that starts although its allocation has stopped or failed.
func isPendingPoststop(allocation *nomad.Allocation, claim Claim) bool {
	_, task := definitionOf(allocation, claim.Task.Name)
	return task.Lifecycle != nil && task.Lifecycle.Hook == nomad.TaskLifecycleHookPoststop &&
		claim.Started.IsZero() && !claim.Dead && allocation.ClientStatus != nomad.AllocClientStatusLost
}
