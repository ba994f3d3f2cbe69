package nomadsync

import (
	"context"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// Nomad is asked about a grant whose task has not started with exponential backoff between these bounds.
const (
	minPurgeBackoff = 2 * time.Second
	maxPurgeBackoff = 30 * time.Second
	purgePeriod     = 500 * time.Millisecond
)

// endPurged ends the grants of allocations that were purged before their task started. A purge wakes no blocking
// query, and such a grant may never have been matched with a task at all.
func (s *Syncer) endPurged(ctx context.Context) {
	type schedule struct {
		due     time.Time
		backoff time.Duration
	}
	var schedules map[string]schedule // by grant
	wait.Every(ctx, purgePeriod, func() {
		earlier, node := schedules, s.Settings().Node
		schedules = map[string]schedule{}
		if node == nil || !s.Following() {
			return
		}
		for _, grant := range s.grants.State().Grants {
			if !isNomads(grant) || grant.Nomad.Started {
				continue
			}
			next, known := earlier[grant.ID]
			if known && time.Now().After(next.due) && !s.grants.InUse(grant) {
				if err := s.endIfPurged(ctx, node, grant); err != nil {
					s.log.Debug("cannot tell whether a grant's allocation was purged", "grant", grant.ID, "error", err)
				}
			}
			if time.Now().After(next.due) {
				backoff := min(max(2*next.backoff, minPurgeBackoff), maxPurgeBackoff)
				next = schedule{time.Now().Add(backoff), backoff}
			}
			schedules[grant.ID] = next
		}
	})
}

// endIfPurged asks Nomad whether a grant's allocation still exists, and ends the grant if it surely does not.
func (s *Syncer) endIfPurged(ctx context.Context, node *nomadclient.Node, grant ledger.Grant) (err error) {
	var purged bool
	if task := grant.Nomad.Task; task.IsZero() {
		purged, err = node.Unallocated(ctx, grant.Nomad.ShareIDs)
	} else {
		purged, err = node.Forgotten(ctx, nomadclient.Task(task))
	}
	// Servers also forget the allocations of a node that they have lost, which may be running.
	if purged && !s.grants.InUse(grant) {
		s.grants.EndIf("its allocation was purged from Nomad", func(current ledger.Grant) bool {
			return current.ID == grant.ID && current.Nomad.Task == grant.Nomad.Task
		})
	}
	return err
}
