package hypervisor

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

// This is mostly for the race detector. It lasts until the enforcer has made two passes, whatever the machine's speed.
func TestRunUnderConcurrentCallsAndReloads(t *testing.T) {
	t.Parallel()
	nomad := ht.StartNomad(t)
	h := newHost(t, func(o *Options) {
		o.Nomad, o.Enforcement.Action, o.RescheduleAfter = nomad.Node(), device.ActionWarn, new(time.Minute)
	}).run()
	var samples atomic.Int32
	h.vendor.List(func() []device.Process {
		samples.Add(1)
		return nil
	})

	ctx, shareIDs := t.Context(), h.Snapshot().Devices[0].ShareIDs()
	reserve := func(request api.Request) func(int) error {
		return func(int) error { return useGrant(ctx, h.client, request) }
	}
	var callers sync.WaitGroup
	for name, call := range map[string]func(round int) error{
		"shares":        reserve(api.Request{Shares: 60}),
		"memory":        reserve(api.Request{MemoryBytes: 9 * ht.GiB}),
		"two devices":   reserve(api.Request{Shares: 30, Devices: 2}),
		"a slice":       reserve(api.Request{Shares: 2, Selector: api.Selector{Vendor: "zeta"}}),
		"a task":        reserve(api.Request{ShareIDs: shareIDs[:30]}),
		"its successor": reserve(api.Request{ShareIDs: shareIDs[20:50]}),
		"status":        func(int) error { return checkSums(h.client.Status(ctx)) },
		"usage":         func(int) error { return errorOf(h.client.Usage(ctx, "", "")) },
		"placement":     func(int) error { return errorOf(h.client.Place(ctx, api.Request{Shares: 1})) },
		"cordon": func(round int) error {
			return errorOf(h.client.Cordon(ctx, api.Cordon{Devices: []string{"1"}, Cordoned: round%4 == 0}))
		},
		"reload": func(round int) error {
			nomad.Put(ht.Allocation{ID: "task", Driver: "raw_exec", ShareIDs: shareIDs[round%2*20:][:30]})
			h.editSettings(nil, func(o *Options) { o.Nomad = nomad.Node() })
			return errorOf(h.client.Reload(ctx))
		},
	} {
		callers.Go(func() {
			for round := 0; round < 20 || samples.Load() < 2; round++ {
				if err := call(round); err != nil {
					t.Errorf("%s: %v", name, err)
					return
				}
				time.Sleep(time.Duration(round) * time.Millisecond) // this bounds the CPU that the test takes
			}
		})
	}
	callers.Wait()

	ht.Equal(t, "the number of grants that are left", len(h.reopen().Snapshot().Grants), 0)
	ht.Equal(t, "the number of slices", len(ht.Must(h.vendor.Slices(ht.NPU(2)))), 0)
	ht.Equal(t, "the number of entries beside the lock", len(ht.Must(os.ReadDir(h.home.grantsDir)))-1, 0)
}

func errorOf[V any](_ V, err error) error { return err }

// useGrant takes a grant through its life. It may be refused room, or be evicted.
func useGrant(ctx context.Context, client *api.Client, request api.Request) error {
	r, err := client.Reserve(ctx, request)
	errs := []error{err}
	if id := r.Grant.ID; err == nil && r.Granted == "" {
		errs = append(errs, errorOf(client.Resize(ctx, id, api.Resize{MemoryBytes: ht.GiB})))
		errs = append(errs, errorOf(client.Freeze(ctx, id)), errorOf(client.Thaw(ctx, id)))
	}
	if err == nil {
		errs = append(errs, client.Release(ctx, r.Grant.ID))
	}
	for _, err := range errs {
		evicted := errors.Is(err, api.ErrNotFound) && len(request.ShareIDs) > 0
		if err != nil && !errors.Is(err, api.ErrNoRoom) && !evicted {
			return err
		}
	}
	return nil
}

func checkSums(status api.Status, err error) error {
	memory, held := map[string]uint64{}, map[string]bool{}
	for _, grant := range status.Grants {
		for _, holding := range grant.Devices {
			memory[holding.UUID] += holding.MemoryBytes
		}
		if grant.Nomad == nil {
			continue
		}
		for _, id := range grant.Nomad.ShareIDs {
			if held[id] {
				return errors.New("two grants hold share " + id)
			}
			held[id] = true
		}
	}
	for _, d := range status.Devices {
		if memory[d.UUID]+d.FreeMemoryBytes > d.MemoryBytes {
			return errors.New("more is granted and free than there is of " + d.UUID)
		}
	}
	return err
}
