package nomadsync

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// taskLookupTimeout covers a leader election, and leaves time to answer before the caller gives up.
const taskLookupTimeout = 5 * time.Second

// FindTask answers the plugin with a pid before it reserves. A task that cannot be looked up starts all the same,
// unless it is known to have volumes. One that would get less than the size in its meta does not, nor one that
// mixes swappable shares with others.
func (s *Syncer) FindTask(ctx context.Context, pluginPID int, query api.TaskQuery) (api.Task, error) {
	node := s.Settings().Node
	if node == nil {
		return api.Task{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, taskLookupTimeout)
	defer cancel()
	ids := slices.Sorted(slices.Values(query.ShareIDs))
	task, err := node.StartingTask(ctx, ids, func() []string { return mountPointsOf(pluginPID) })
	switch {
	case err == nil && task.Driver == "":
		s.forgetPending(ids)
		s.log.Warn("a starting task matches no allocation that the hypervisor's ACL token can read, " +
			"so any volume_mount that it has is not mounted; give the token read-job in the task's namespace")
		return task.Task, nil
	case err == nil:
		devices := s.devices.Snapshot().Devices
		err := cmp.Or(checkSwappableAlone(task.Blocks, devices), checkSize(metaRecord(task.Meta), ids, devices))
		if err != nil {
			return api.Task{}, api.ErrInvalid.Errorf("%v", err)
		}
		return task.Task, nil
	case errors.Is(err, nomadclient.ErrVolumes):
		return api.Task{}, api.ErrInvalid.Errorf("%v", err)
	case s.listing.Load().hasPendingVolumes(ids):
		return api.Task{}, api.ErrInvalid.Errorf(
			"the task has a volume_mount, but its volumes cannot be looked up in Nomad: %v", err)
	}
	s.log.Warn(
		"cannot look up a starting task in Nomad; any volume_mount that it has is not mounted until the task restarts",
		"error", err)
	return api.Task{}, nil
}

// forgetPending drops the listing's unstarted tasks on some shares, once a fresh lookup has found none. They were
// purged, which wakes no query, and the task that is now starting must not be taken for one of them: its grant
// would be ended as theirs.
func (s *Syncer) forgetPending(ids []string) {
	stale := s.listing.Load()
	current := slices.DeleteFunc(slices.Clone(*stale), func(claim nomadclient.Claim) bool {
		return claim.Started.IsZero() && slices.Equal(claim.ShareIDs, ids)
	})
	s.listing.CompareAndSwap(stale, &current) // otherwise a newer listing has come
}

// hasPendingVolumes reports whether a task with volumes has yet to start on these shares.
func (l listing) hasPendingVolumes(ids []string) bool {
	return slices.ContainsFunc(l, func(claim nomadclient.Claim) bool {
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
