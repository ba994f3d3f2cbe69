// Package preemption completes the preemptions that Nomad has begun.
//
// Nomad evicts until its count of free shares is enough. In a pool those shares can be on different devices, so the
// task for which it evicted may still not fit. If that task failed, Nomad would reschedule it and evict again, for
// ever. So the task waits instead, while the least further work of a lower priority is stopped, and the room is kept
// for it.
//
// The package has no goroutine and stores nothing. The device plugin asks until its task fits, and each answer is
// worked out from what Nomad says then, so a restart loses no progress.
package preemption

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// stepTimeout leaves time to answer before the caller gives up.
const stepTimeout = 8 * time.Second

// Nomad is the node's allocations. See [nomadclient.Node].
type Nomad interface {
	Occupants(context.Context) ([]nomadclient.Occupant, error)
	MayStop(context.Context) func(namespace string) bool
	Reschedule(ctx context.Context, task nomadclient.Task, failedIDs []string) error
}

// Config has what a preemptor works with.
type Config struct {
	// Nomad returns nil on a host with no access to Nomad's API.
	Nomad func() Nomad
	Host  func() placement.Host
	Queue *Queue
	Log   *slog.Logger
}

// Preemptor is safe for concurrent use.
type Preemptor struct {
	Config
	// stepping is held across requests to Nomad, so that each plan knows of the allocations that the last one stopped.
	stepping sync.Mutex
}

// New returns a preemptor.
func New(config Config) *Preemptor { return &Preemptor{Config: config} }

// Complete is [api.Client.CompletePreemption].
func (p *Preemptor) Complete(ctx context.Context, r api.Request) (api.Preemption, error) {
	if err := placement.Validate(r); err != nil {
		return api.Preemption{}, err
	} else if len(r.ShareIDs) == 0 {
		return api.Preemption{}, api.ErrInvalid.Errorf("only a request with Nomad share IDs can preempt")
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	p.stepping.Lock()
	defer p.stepping.Unlock()

	ids, nomad := slices.Sorted(slices.Values(r.ShareIDs)), p.Nomad()
	request, err := placement.Resolve(r, p.Host().Offers)
	if err != nil {
		return api.Preemption{}, err
	} else if nomad == nil {
		return cannotTell(request, "it has no access to Nomad's API; set nomad.address in its config file"), nil
	}
	occupants, err := nomad.Occupants(ctx)
	if err != nil {
		if p.Queue.renew(ids) {
			return api.Preemption{State: api.PreemptionWaiting, Reason: err.Error()}, nil
		}
		return cannotTell(request, err.Error()), nil
	}
	at := slices.IndexFunc(occupants, func(o nomadclient.Occupant) bool {
		return !o.Leaving && slices.ContainsFunc(o.Unstarted, func(own []string) bool { return slices.Equal(own, ids) })
	})
	if at < 0 || !occupants[at].HasPreempted {
		p.Queue.Leave(ids)
		return api.Preemption{State: api.PreemptionNone}, nil
	}
	return p.step(ctx, nomad, waiter{ids: ids, Occupant: occupants[at]}, request, occupants), nil
}

// cannotTell lets a refusal stand for want of Nomad's API. To wait would be worse: Nomad cannot stop a task while its
// devices are being reserved, and only the API would tell that it wants to.
func cannotTell(request placement.Request, cause string) api.Preemption {
	answer := api.Preemption{State: api.PreemptionNone}
	if !request.IsCertain() {
		answer.Reason = "If Nomad evicted allocations for this task, the hypervisor cannot complete that preemption: " +
			cause
	}
	return answer
}

// step plans for a waiting task, and stops whom the plan says.
func (p *Preemptor) step(
	ctx context.Context, nomad Nomad, w waiter, request placement.Request, occupants []nomadclient.Occupant,
) api.Preemption {
	mayStop := nomad.MayStop(ctx)
	promises := p.Queue.promisedBefore(w) // before the grants, or one that is fulfilled meanwhile would be in neither
	next := decide(ctx, p.Host().Keeping(promises), request, w.Priority, occupants, mayStop)
	w.promised, w.obstacle = next.holdings, next.obstacle
	before := p.Queue.put(w) // first, so that a victim's replacement cannot take the room

	for _, victim := range next.stop {
		if err := nomad.Reschedule(ctx, victim, nil); err != nil {
			w.obstacle = err.Error()
			p.Queue.put(w)
			break
		}
		p.Log.Warn("stopped an allocation to complete a preemption; Nomad reschedules it",
			"allocation", victim.AllocationID, "job", victim.Job, "for_job", w.Task.Job,
			"for_allocation", w.Task.AllocationID)
	}
	if w.obstacle != "" && w.obstacle != before.obstacle {
		p.Log.Warn(w.warning())
	}

	switch {
	case next.fits:
		return api.Preemption{State: api.PreemptionReady}
	case w.obstacle != "":
		return api.Preemption{State: api.PreemptionWaiting, Reason: w.obstacle}
	}
	reason := fmt.Sprintf("other allocations are stopping to make room for %s", request)
	return api.Preemption{State: api.PreemptionWaiting, Reason: reason}
}
