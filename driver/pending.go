package driver

import (
	"context"
	"errors"
	"slices"
	"sync"
)

var errSuperseded = errors.New("these shares have been given to another task meanwhile")

// pendingReserves cancels a Reserve when a later one names any of its share IDs, which means that its allocation has
// been stopped or purged. Nomad does not cancel it. The hypervisor goes by the order in which requests reach it, and
// only the plugin still knows Nomad's order after a slow task lookup, or when both calls retry through a restart.
//
// It is safe for concurrent use, and its zero value is ready.
type pendingReserves struct {
	mu    sync.Mutex
	calls []*pendingReserve
}

type pendingReserve struct {
	ids    map[string]bool
	cancel context.CancelCauseFunc
}

// begin returns the context for a Reserve. The caller must call done when that returns.
func (p *pendingReserves) begin(ctx context.Context, ids []string) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	call := &pendingReserve{ids: map[string]bool{}, cancel: cancel}
	for _, id := range ids {
		call.ids[id] = true
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, earlier := range p.calls {
		if slices.ContainsFunc(ids, func(id string) bool { return earlier.ids[id] }) {
			earlier.cancel(errSuperseded)
		}
	}
	p.calls = append(p.calls, call)
	return ctx, func() {
		cancel(nil)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.calls = slices.DeleteFunc(p.calls, func(other *pendingReserve) bool { return other == call })
	}
}
