package swap

import (
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/policy"
)

// requestTimeout is how long a request stands while none of the tenant's memory moves.
const requestTimeout = time.Minute

// Direction is the way that a user asks for a tenant's memory to move.
type Direction string

// The directions, as [api.GrantSwap] has them.
const (
	Out Direction = "out"
	In  Direction = "in"
)

// request is a swap that a user has asked for. Its direction is empty once it is over.
type request struct {
	direction Direction
	// isNewSwapIn means that the tenant has yet to be told to swap in.
	isNewSwapIn bool
	remaining   uint64
	progressAt  time.Time
	// givenUp is the direction of the last request if that timed out, which it did at progressAt.
	givenUp Direction
}

// Request starts to swap a tenant out or in, in place of any earlier request. When it returns, [Swapper.Snapshot]
// shows the request unless that is already over.
func (s *Swapper) Request(grantID string, direction Direction) error {
	s.lock()
	t := s.find(grantID)
	if t != nil {
		t.request = request{direction: direction, isNewSwapIn: direction == In, progressAt: time.Now()}
	}
	s.mu.Unlock()
	if t == nil {
		return api.ErrInvalid.Errorf("grant %s is not swappable; start its tenant with --swappable, the annotation "+
			`prorata/swappable=true, or device "nvidia/swap"`, grantID)
	}
	s.pass()
	s.notify()
	return nil
}

// apply shows the policy a request that is not yet over.
func (r *request) apply(now time.Time, view *policy.Tenant, isSwappingIn bool) {
	if r.direction == "" {
		return
	}
	var remaining uint64
	for _, h := range view.Holdings {
		if r.direction == Out {
			remaining += h.Resident
		} else {
			remaining += h.Swappable - h.Resident
		}
	}
	if remaining < r.remaining {
		r.progressAt = now
	}
	r.remaining = remaining
	switch {
	case remaining == 0 && !isSwappingIn:
		*r = request{}
	case now.Sub(r.progressAt) > requestTimeout:
		*r = request{givenUp: r.direction, progressAt: now}
	case r.direction == Out:
		view.SwapOut = true
	default:
		view.Waiting = true
	}
}
