package hypervisor

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// taskLookupTimeout covers a leader election, and leaves time to answer within ioTimeout.
const taskLookupTimeout = 5 * time.Second

// findTask answers the plugin before it reserves. A task that cannot be looked up starts all the same, unless
// it is known to have volumes.
func (h *Hypervisor) findTask(from caller, r *http.Request) (any, error) {
	query, err := decode[api.TaskQuery](r)
	if err != nil {
		return nil, err
	}
	if !from.isAdmin() {
		return nil, api.ErrForbidden.Errorf("only root and the hypervisor's own user may reserve for Nomad")
	}
	node := h.settings().Nomad
	if node == nil {
		return api.Task{}, nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), taskLookupTimeout)
	defer cancel()
	ids := slices.Sorted(slices.Values(query.ShareIDs))
	task, err := node.StartingTask(ctx, ids, func() []string { return mountPointsOf(from.pid) })
	switch {
	case err == nil && task.Driver == "":
		h.log.Warn("a task that is starting is in no allocation that Nomad's token can read; if it has a volume_mount, it lacks that")
		return task, nil
	case err == nil:
		return task, nil
	case errors.Is(err, nomadclient.ErrVolumes):
		return nil, api.ErrInvalid.Errorf("%v", err)
	case h.listedWithVolumes(ids):
		return nil, api.ErrInvalid.Errorf("the task has a volume_mount, and its volumes cannot be looked up: %v", err)
	}
	h.log.Warn("cannot look up a task that is starting; if it has a volume_mount, it lacks that until it restarts", "error", err)
	return api.Task{}, nil
}

// listedWithVolumes reports whether the last listing had a task with volumes that was yet to start on these shares.
func (h *Hypervisor) listedWithVolumes(ids []string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.claims, func(claim nomadclient.Claim) bool {
		return claim.HasVolumes && claim.Started.IsZero() && claim.Ended.IsZero() && slices.Equal(claim.ShareIDs, ids)
	})
}

// mountPointsOf returns nil if the process cannot be seen.
func mountPointsOf(pid int) []string {
	p, err := process.Identify(pid)
	if err != nil {
		return nil
	}
	mounts, _ := p.Mounts()
	return slices.Collect(maps.Keys(mounts))
}
