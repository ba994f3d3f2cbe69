package nomadclient

import (
	"context"
	"errors"
	"fmt"
	"slices"

	nomad "github.com/hashicorp/nomad/api"
)

// ErrStillHealthy means that Nomad's servers still list a failed device as healthy.
var ErrStillHealthy = errors.New("the servers still count on the device")

// ErrNotReplaced means that Nomad would stop an allocation, and start no other in its place.
var ErrNotReplaced = errors.New("a stopped allocation of a system or sysbatch job is not replaced by itself: " +
	"a system job also needs `nomad job eval`, and a sysbatch job has to be run again")

// Reschedule stops a task's allocation, so that Nomad replaces it. It returns [ErrStillHealthy] while the servers list
// any of failedIDs as healthy, because the replacement could be placed there. It is safe to call concurrently with the
// other methods.
func (n *Node) Reschedule(ctx context.Context, task Task, failedIDs []string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	query := (&nomad.QueryOptions{Namespace: task.Namespace}).WithContext(ctx)
	allocation, _, err := n.client.Allocations().Info(task.AllocationID, query)
	if err != nil {
		return fmt.Errorf("read allocation %s, which needs read-job: %w", task.AllocationID, err)
	}
	if allocation.ServerTerminalStatus() || allocation.ClientTerminalStatus() {
		return nil
	}
	job := allocation.Job
	if job != nil && slices.Contains([]string{nomad.JobTypeSystem, nomad.JobTypeSysbatch}, valueOf(job.Type)) {
		return ErrNotReplaced
	}
	node, _, err := n.client.Nodes().Info(allocation.NodeID, query)
	if err != nil {
		return fmt.Errorf("read the node, which needs node:read: %w", err)
	}
	stillHealthy := func(i *nomad.NodeDevice) bool { return i.Healthy && slices.Contains(failedIDs, i.ID) }
	if slices.ContainsFunc(instancesOf(node), stillHealthy) {
		return ErrStillHealthy
	}
	if _, err := n.client.Allocations().Stop(allocation, query); err != nil {
		return fmt.Errorf("stop allocation %s, which needs alloc-lifecycle in namespace %q: %w",
			task.AllocationID, task.Namespace, err)
	}
	return nil
}
