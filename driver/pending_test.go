package driver

import (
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
		plugin.pending.mu.Lock()
		pending = len(plugin.pending.calls)
		plugin.pending.mu.Unlock()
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
