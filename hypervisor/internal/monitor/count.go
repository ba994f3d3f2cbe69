package monitor

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/census"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
)

const (
	// A tenant's process waits for a count, so the driver gets little time.
	countLimit   = time.Second
	recountLimit = probeLimit
)

// count lets those who ask about one device at the same time share a call.
type count struct {
	begun atomic.Uint64 // how many calls
	turn  chan struct{} // held to make a call or to read its result

	resolver *census.Resolver
	result   census.Count
	err      error
}

// Count returns who holds a device's memory, by a call to the vendor that began after this one did.
// Callers share the result, and must not change it.
func (m *Monitor) Count(ctx context.Context, uuid string) (census.Count, error) {
	entry, err := m.entry(uuid)
	if err != nil {
		return census.Count{}, err
	}
	stored, _ := m.counts.LoadOrStore(uuid, &count{turn: make(chan struct{}, 1), resolver: census.NewResolver(&m.nested, entry.vendor.IsDriverFile)})
	c := stored.(*count)
	earlier := c.begun.Load()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return census.Count{}, ctx.Err()
	}
	if c.begun.Load() == earlier {
		c.begun.Add(1)
		// Others wait for this call, so it goes on even if its caller gives up.
		c.result, c.err = m.resolve(context.WithoutCancel(ctx), "count ", countLimit, entry, c.resolver)
	}
	return c.result, c.err
}

// Recount is like Count, and remembers nothing of which process a number stood for. A device has at
// most one at a time.
func (m *Monitor) Recount(ctx context.Context, uuid string) (census.Count, error) {
	entry, err := m.entry(uuid)
	if err != nil {
		return census.Count{}, err
	}
	return m.resolve(ctx, "recount ", recountLimit, entry, census.NewResolver(&m.nested, entry.vendor.IsDriverFile))
}

func (m *Monitor) resolve(ctx context.Context, purpose string, limit time.Duration, entry Entry, resolver *census.Resolver) (census.Count, error) {
	return deadline.Within(ctx, &m.calls, purpose+entry.UUID, limit, func() (census.Count, error) {
		listed, err := entry.vendor.Processes(entry.Device)
		if err != nil {
			return census.Count{}, err
		}
		return resolver.Resolve(listed), nil
	})
}

func (m *Monitor) entry(uuid string) (Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if entry := find(m.entries, uuid); entry != nil {
		return *entry, nil
	}
	return Entry{}, fmt.Errorf("device %s is not on this host", uuid)
}
