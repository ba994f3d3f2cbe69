package driver

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// A Reserve that takes longer than slowReserve has waited for something.
	slowReserve = 500 * time.Millisecond
	// nextBlockGap is far longer than Nomad takes to go on to a task's next device block.
	nextBlockGap = 250 * time.Millisecond
	// callRetention is longer than a Reserve usually waits.
	callRetention = time.Minute
)

var errSuperseded = errors.New("these shares have since been assigned to another task")

// reserveOrder keeps a task that has been stopped or purged from taking shares back from its successor. Nomad
// neither cancels such a task's Reserve nor leaves out its further device blocks, and the hypervisor goes by the
// order in which requests reach it. Only the plugin sees the order in which Nomad began them.
//
// It is safe for concurrent use, and its zero value is ready.
type reserveOrder struct {
	mu    sync.Mutex
	calls []*reserveCall // pending and recent
}

type reserveCall struct {
	ids    map[string]bool
	cancel context.CancelCauseFunc
	// ended is zero while the call is pending.
	began, ended time.Time
	// overtaken means that the call seems to be for the next block of a task whose last one had to wait, and that
	// its shares went to another task during that wait. Nomad does not say whose a call is, so that is not certain.
	overtaken bool
}

// begin registers a Reserve, and cancels the pending ones that it supersedes. The caller must end it.
func (o *reserveOrder) begin(ctx context.Context, now time.Time, ids []string) (context.Context, *reserveCall) {
	ctx, cancel := context.WithCancelCause(ctx)
	call := &reserveCall{ids: map[string]bool{}, cancel: cancel, began: now}
	for _, id := range ids {
		call.ids[id] = true
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	o.calls = slices.DeleteFunc(o.calls, func(old *reserveCall) bool {
		return !old.ended.IsZero() && now.Sub(old.ended) > callRetention
	})
	for _, earlier := range o.calls {
		if !slices.ContainsFunc(ids, func(id string) bool { return earlier.ids[id] }) {
			continue
		}
		overtook := o.beganDuringSlowCall(earlier, now)
		switch {
		case overtook && earlier.ended.IsZero():
			call.cancel(errSuperseded) // the other task is still starting, and is by far the likelier to be alive
		case overtook:
			call.overtaken = true
		default:
			earlier.cancel(errSuperseded)
		}
	}
	o.calls = append(o.calls, call)
	return ctx, call
}

// beganDuringSlowCall reports whether a call began during a slow one that has only just returned.
func (o *reserveOrder) beganDuringSlowCall(call *reserveCall, now time.Time) bool {
	return slices.ContainsFunc(o.calls, func(slow *reserveCall) bool {
		return slow.ended.Sub(slow.began) > slowReserve && now.Sub(slow.ended) < nextBlockGap &&
			call.began.After(slow.began) && call.began.Before(slow.ended)
	})
}

// end forgets a call that failed, since its task holds nothing and has no next block.
func (o *reserveOrder) end(call *reserveCall, now time.Time, err error) {
	call.cancel(nil)
	o.mu.Lock()
	defer o.mu.Unlock()
	call.ended = now
	if err != nil {
		o.calls = slices.DeleteFunc(o.calls, func(other *reserveCall) bool { return other == call })
	}
}
