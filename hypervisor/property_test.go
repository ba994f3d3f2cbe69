package hypervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/scheduler"
)

const cardBytes = 16<<30 + 12345

// twoCards is a vendor with nothing wrong.
type twoCards struct{}

func (twoCards) Name() string { return "acme" }
func (twoCards) Probe(device.Device) (device.Reading, error) {
	return device.Reading{MemoryUsedBytes: 7 * mib}, nil
}
func (twoCards) Prepare(device.Device) (device.Edits, error)       { return device.Edits{}, nil }
func (twoCards) Processes(device.Device) ([]device.Process, error) { return nil, nil }
func (twoCards) IsDriverFile(string) bool                          { return true }
func (twoCards) Discover() ([]device.Device, error) {
	return []device.Device{
		{UUID: "GPU-0", Index: 0, Vendor: "acme", MemoryBytes: cardBytes, ContextBytes: 300 * mib},
		{UUID: "GPU-1", Index: 1, Vendor: "acme", MemoryBytes: cardBytes, ContextBytes: 300 * mib},
	}, nil
}

// world is a hypervisor that can be restarted under its callers, and what it has promised them.
type world struct {
	t   *rapid.T
	dir string

	running sync.RWMutex // calls share it, and a restart takes it
	h       *Hypervisor

	mu       sync.Mutex
	given    map[string]api.Grant
	released map[string]bool
	// asked has every list of share IDs that was sent. Even a refused one ends their holders.
	asked      [][]string
	roundStart time.Time
}

// restart drops the hypervisor with no shutdown, and opens a new one on what the disk has.
func (w *world) restart() error {
	w.running.Lock()
	defer w.running.Unlock()
	if w.h != nil {
		w.h.Close()
		if err := w.h.home.Close(); err != nil {
			return err
		}
	}
	home, err := Claim(filepath.Join(w.dir, "state"), filepath.Join(w.dir, "control.sock"))
	if err != nil {
		return err
	}
	h, err := Open(context.Background(), Options{
		Home: home, Vendors: []device.Vendor{twoCards{}}, Strategy: scheduler.CompactFirst{},
		Policy: device.Policy{Rules: []device.Rule{{Shares: 13, Reserved: 1}}}, Log: slog.New(slog.DiscardHandler),
	})
	if err == nil {
		w.h = h
	}
	return err
}

func (w *world) reserve(request api.Request) error {
	w.running.RLock()
	defer w.running.RUnlock()
	reservation, err := w.h.allocator.Reserve(context.Background(), self, request, w.h.nomad)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asked = append(w.asked, request.ShareIDs)
	if err == nil {
		w.given[reservation.Grant.ID] = reservation.Grant.Describe()
	} else if !errors.Is(err, api.ErrNoRoom) {
		return err
	}
	return nil
}

func (w *world) release(id string) error {
	w.running.RLock()
	defer w.running.RUnlock()
	if err := w.h.allocator.Release(self, id); err != nil && !errors.Is(err, api.ErrNotFound) {
		return err
	} else if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.released[id] = true
	}
	return nil
}

// checkCapacity does its own sums, from what the status says of each grant.
func (w *world) checkCapacity() error {
	w.running.RLock()
	defer w.running.RUnlock()
	memory, compute, holders := map[string]uint64{}, map[string]float64{}, map[string]int{}
	for _, grant := range w.h.Snapshot().Grants {
		for _, holding := range grant.Devices {
			memory[holding.UUID] += holding.MemoryBytes
			compute[holding.UUID] += holding.ComputePercent
			if memory[holding.UUID] > cardBytes-cardBytes/13 || compute[holding.UUID] > 100*12.0/13+0.0001 {
				return fmt.Errorf("%s is oversubscribed: %v bytes, %v%%", holding.UUID, memory, compute)
			}
		}
		for _, id := range shareIDsOf(grant) {
			if holders[id]++; holders[id] > 1 {
				return fmt.Errorf("two grants hold %s", id)
			}
		}
	}
	return nil
}

func shareIDsOf(grant api.Grant) []string {
	if grant.Nomad == nil {
		return nil
	}
	return grant.Nomad.ShareIDs
}

// checkNothingLost runs between rounds. A grant may go only by release, or when another request of
// the round names one of its share IDs.
func (w *world) checkNothingLost() {
	w.h.allocator.Sweep()
	live := map[string]bool{}
	for _, grant := range w.h.Snapshot().Grants {
		live[grant.ID] = true
		sameAmount := func(a, b api.Holding) bool {
			return a.UUID == b.UUID && a.MemoryBytes == b.MemoryBytes && a.ComputePercent == b.ComputePercent
		}
		if given, ok := w.given[grant.ID]; !ok || w.released[grant.ID] || !slices.EqualFunc(given.Devices, grant.Devices, sameAmount) {
			w.t.Fatalf("the ledger has %+v, which was never given, was released or has changed", grant)
		}
	}
	for id, grant := range w.given {
		if live[id] {
			continue
		}
		overlaps := 0
		for _, ids := range w.asked {
			if slices.ContainsFunc(ids, func(id string) bool { return slices.Contains(shareIDsOf(grant), id) }) {
				overlaps++
			}
		}
		if grant.Created.After(w.roundStart) {
			overlaps-- // its own request
		}
		if !w.released[id] && overlaps <= 0 {
			w.t.Fatalf("grant %+v was lost", grant)
		}
		delete(w.given, id)
	}
	if folders, _ := filepath.Glob(filepath.Join(w.dir, "control.grants", "*-*")); len(folders) != len(live) {
		w.t.Fatalf("there are %d folders for %d grants", len(folders), len(live))
	}
}

func (w *world) drawAction(shareIDs [][]string) func() error {
	t := w.t
	var request api.Request
	switch kind := rapid.SampledFrom([]string{"nomad", "nomad", "shares", "memory", "release", "release", "restart"}).Draw(t, "kind"); {
	case kind == "restart":
		return w.restart
	case kind == "release" && len(w.given) > 0:
		// By age and not by ID, which is random, so that a failure can be replayed.
		grants := slices.SortedFunc(maps.Values(w.given), func(a, b api.Grant) int { return a.Created.Compare(b.Created) })
		id := grants[rapid.IntRange(0, 99).Draw(t, "grant")%len(grants)].ID
		return func() error { return w.release(id) }
	case kind == "nomad":
		ids := rapid.SampledFrom(rapid.SampledFrom(shareIDs).Draw(t, "card"))
		request.ShareIDs = rapid.SliceOfNDistinct(ids, 1, 6, rapid.ID).Draw(t, "ids")
	case kind == "memory":
		request.MemoryBytes = rapid.Uint64Range(1, cardBytes).Draw(t, "bytes")
		request.ComputePercent = float64(rapid.IntRange(0, 60).Draw(t, "compute"))
	default:
		request.Shares, request.Devices = rapid.IntRange(1, 8).Draw(t, "shares"), rapid.IntRange(1, 2).Draw(t, "devices")
	}
	return func() error { return w.reserve(request) }
}

func TestNoDeviceIsOversubscribedAndNoGrantLost(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		w := &world{t: t, dir: dir, given: map[string]api.Grant{}, released: map[string]bool{}}
		if err := errors.Join(err, w.restart()); err != nil {
			t.Fatal(err)
		}
		defer func() {
			w.h.Close()
			_ = w.h.home.Close()
		}()
		var shareIDs [][]string
		for _, d := range w.h.Snapshot().Devices {
			shareIDs = append(shareIDs, d.ShareIDs())
		}

		for range rapid.IntRange(1, 8).Draw(t, "rounds") {
			var actions []func() error
			for range rapid.IntRange(1, 8).Draw(t, "callers") {
				actions = append(actions, w.drawAction(shareIDs))
			}
			w.asked, w.roundStart = nil, time.Now()
			failures := make([]error, len(actions))
			var callers sync.WaitGroup
			for i, act := range actions {
				callers.Go(func() { failures[i] = errors.Join(act(), w.checkCapacity()) })
			}
			callers.Wait()
			if err := errors.Join(failures...); err != nil {
				t.Fatal(err)
			}
			w.checkNothingLost()
		}
	})
}
