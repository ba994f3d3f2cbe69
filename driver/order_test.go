package driver

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/driver/wire"
)

func TestOnlyAReserveWhoseSharesAreReusedStopsRetrying(t *testing.T) {
	t.Parallel()
	plugin, h := startPlugin(t, map[string]any{})
	h.update(func() { h.dropped = math.MaxInt }) // the hypervisor is restarting
	started := 0
	start := func(ids ...string) <-chan error {
		result := make(chan error, 1)
		go func() {
			_, err := plugin.Reserve(t.Context(), &wire.ReserveRequest{Ids: ids})
			result <- err
		}()
		started++
		return result
	}
	purged, bystander := start("a", "b"), start("c")
	for pending := 0; pending < started; time.Sleep(time.Millisecond) {
		plugin.order.mu.Lock()
		pending = len(plugin.order.calls)
		plugin.order.mu.Unlock()
	}

	successor := start("b")
	if err := <-purged; err == nil || !strings.Contains(err.Error(), errSuperseded.Error()) {
		t.Errorf("the earlier Reserve gave %v", err)
	}
	h.update(func() { h.dropped = 0 })
	for name, result := range map[string]<-chan error{"successor": successor, "bystander": bystander} {
		if err := <-result; err != nil {
			t.Errorf("the %s's Reserve gave %v", name, err)
		}
	}
	h.update(func() {
		if len(h.requests) != 2 {
			t.Errorf("the hypervisor was asked for %+v", h.requests)
		}
	})
}

func TestTheNextBlockOfATaskThatWaitedYieldsToWhoeverOvertookIt(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		// The first block's call lasts from 0 to waited. Another call for the second block's shares lasts as given.
		waited, otherBegan, otherEnded, nextBegins time.Duration
		overtaken, cancelled, otherCancelled       bool
	}{
		"overtaken":                   {3000 * ms, 1000 * ms, 1010 * ms, 3001 * ms, true, false, false},
		"by a task that still waits":  {3000 * ms, 1000 * ms, 0, 3001 * ms, false, true, false},
		"the first block was quick":   {20 * ms, 5 * ms, 10 * ms, 21 * ms, false, false, false},
		"the other task came earlier": {3000 * ms, -1000 * ms, -990 * ms, 3001 * ms, false, false, false},
		"a task of its own, later":    {3000 * ms, 1000 * ms, 0, 4000 * ms, false, false, true},
	} {
		var order reserveOrder
		at := time.Now().Add
		_, first := order.begin(t.Context(), at(0), []string{"a"})
		otherCtx, other := order.begin(t.Context(), at(c.otherBegan), []string{"b"})
		if c.otherEnded != 0 {
			order.end(other, at(c.otherEnded), nil)
		}
		order.end(first, at(c.waited), nil)
		ctx, next := order.begin(t.Context(), at(c.nextBegins), []string{"b", "c"})
		cancelled, otherCancelled := context.Cause(ctx) == errSuperseded, context.Cause(otherCtx) == errSuperseded
		if next.overtaken != c.overtaken || cancelled != c.cancelled || otherCancelled != c.otherCancelled {
			t.Errorf("%s: overtaken is %t, cancelled %t, and the other cancelled %t",
				name, next.overtaken, cancelled, otherCancelled)
		}
	}
}
