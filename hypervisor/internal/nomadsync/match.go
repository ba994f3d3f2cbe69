package nomadsync

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// listing is the node's claims as Nomad last gave them, oldest first. It is never changed once it is published.
type listing []nomadclient.Claim

// taskMatch is what a listing says of a grant.
type taskMatch struct {
	// task is the grant's, as far as is known.
	task  ledger.Task
	meta  ledger.Meta
	state taskState
}

type taskState int

const (
	// taskUnknown means that nothing is known to be the grant's task.
	taskUnknown taskState = iota
	taskPending
	taskRunning
	taskFinished
	// taskUnlisted means that the grant has a task, and the listing does not.
	taskUnlisted
)

// match finds a grant's task. Reserve is told only share IDs, which earlier tasks may have held too, and on a node
// that was lost may hold still. But by this host's clock those had started, or ended, before the grant was made.
func (l listing) match(grant ledger.Grant) taskMatch {
	precedes := func(moment time.Time) bool { return !moment.IsZero() && moment.Before(grant.Created) }
	var m taskMatch
	if !grant.Nomad.Task.IsZero() {
		m = taskMatch{task: grant.Nomad.Task, state: taskUnlisted}
	}
	for _, claim := range l {
		if !slices.Equal(claim.ShareIDs, grant.Nomad.ShareIDs) {
			continue
		}
		task, meta := ledger.Task(claim.Task), metaRecord(claim.Meta)
		switch {
		case precedes(claim.Started) || precedes(claim.Ended):
			if task == m.task {
				m = taskMatch{} // an older listing did not yet show that it is a predecessor
			}
		case !claim.Ended.IsZero():
			m = taskMatch{task, meta, taskFinished}
		case claim.Started.IsZero():
			return taskMatch{task, meta, taskPending}
		default:
			return taskMatch{task, meta, taskRunning}
		}
	}
	return m
}

func metaRecord(m nomadclient.Meta) ledger.Meta {
	return ledger.Meta{
		ComputeLimit: m.ComputeLimit, QoS: m.QoS, Driver: m.Driver,
		Labels: m.Labels, Misspelled: m.Misspelled, Unread: m.Unread,
	}
}

// HasStarted implements [allocator.Nomad].
func (s *Syncer) HasStarted(grant ledger.Grant) bool {
	state := s.listing.Load().match(grant).state
	return state == taskRunning || state == taskFinished
}

// Adopter implements [allocator.Nomad]. It remembers the task that was listed when the request arrived: if that is
// purged while the request waits, the grant still has a task about which Nomad can be asked.
func (s *Syncer) Adopter(shareIDs []string) func(*ledger.Grant) {
	onArrival := s.listing.Load().match(ledger.Grant{Created: time.Now(), Nomad: &ledger.Nomad{ShareIDs: shareIDs}})
	return func(grant *ledger.Grant) {
		m := s.listing.Load().match(*grant)
		if m.state == taskUnknown {
			m = onArrival
		}
		applyTask(grant, m.task, m.meta, s.Settings().MaxQoS)
	}
}
