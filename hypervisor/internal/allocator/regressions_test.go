package allocator_test

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestASweepSparesAGrantThatIsBoundMeanwhile(t *testing.T) {
	h, shim, init, container := newHost(t), ht.StartChild(t), ht.StartChild(t), api.Container{ID: "a"}
	grant := h.mustReserve(allocator.Caller{PID: shim.PID}, api.Request{Shares: 1, Container: &container})
	shim.Stop()
	var bound bool
	binding := api.Binding{Container: container, Variables: []string{grant.variable}, PID: init.PID}
	h.faults.before("usage returns", func() { // the sweep has found the shim gone, and has yet to take the lock
		bound = h.Bind(self, binding) == nil
	})
	h.Sweep()
	ht.Equal(t, "whether the container was bound", bound, true)
	ht.Equal(t, "whether it has its grant", h.has(grant.id), true)

	init.Stop()
	h.Sweep()
	ht.Equal(t, "whether the grant outlives it", h.has(grant.id), false)
}

func TestAWaitingReserveGivesWayToALaterTask(t *testing.T) {
	for name, slowExit := range map[string]time.Duration{"exits": time.Second, "stays": time.Hour} {
		t.Run("the evicted task "+name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHost(t)
				request := api.Request{ShareIDs: h.shareIDs(onGPU)}
				slow := h.mustReserve(self, request)
				h.processes.start(slow.id, holder{uuids: []string{"GPU-0"}, bytes: 10 * ht.GiB})
				defer time.AfterFunc(slowExit, func() { h.processes.stop(slow.id) }).Stop()

				purged := make(chan error, 1)
				go func() {
					_, err := h.Reserve(t.Context(), self, request, watchedNomad{})
					purged <- err
				}()
				time.Sleep(450 * time.Millisecond)
				start := time.Now()
				later := h.mustReserve(self, request)
				ht.Equal(t, "whether the later task waited", time.Since(start) > 500*time.Millisecond, true)
				ht.ErrorIs(t, "the purged task's request", <-purged, api.ErrNoRoom)
				ht.Equal(t, "whether the later task has its grant", h.has(later.id), true)
				ht.Equal(t, "the number of grants", len(h.State().Grants), 1)
			})
		})
	}
}

func TestACancelledReserveEvictsNobody(t *testing.T) {
	h := newHost(t)
	request := api.Request{ShareIDs: h.shareIDs(onGPU)}
	retried := h.mustReserve(self, request)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := h.Reserve(ctx, self, request, watchedNomad{})
	ht.ErrorIs(t, "the request that was given up", err, context.Canceled)
	ht.Equal(t, "whether its retry has its grant", h.has(retried.id), true)
}

func TestAnEndAndAThawOutlastAFullDiskAndARestart(t *testing.T) {
	h := newHost(t)
	released, thawed := h.mustReserve(self, api.Request{Shares: 1}), h.mustReserve(self, api.Request{Shares: 1})
	ht.Must(h.SetFrozen(self, thawed.id, true))
	ht.Occupy(t, released.dir, ht.GiB)

	h.faults.setDisk(diskFull)
	ht.Check(t, h.Release(self, released.id))
	ht.Must(h.SetFrozen(self, thawed.id, false))
	for range 2 {
		h.restart()
		ht.ErrorIs(t, "saving", h.SaveErr(), syscall.ENOSPC)
		ht.Equal(t, "whether the released grant is back", h.has(released.id), false)
		ht.Equal(t, "whether its tenant sees it as ended", ht.ReadLimits(released.dir).Ended, true)
		ht.Equal(t, "whether the other is frozen", h.State().Grants[0].Frozen, false)
		ht.Equal(t, "whether its tenant sees it so", ht.ReadLimits(thawed.dir).Frozen, false)
	}

	h.faults.setDisk(diskWorks)
	h.Sweep()
	ht.Equal(t, "the number of saved grants", len(h.saved().Grants), 1)
	ht.Equal(t, "whether that is frozen", h.saved().Grants[0].Frozen, false)
	ht.Equal(t, "whether the ended grant's directory is left", ht.Exists(released.dir), false)
}

func TestMemoryIsNotReclaimedByAMeasurementUnderOtherLimits(t *testing.T) {
	h := newHost(t)
	grant := h.mustReserve(self, api.Request{MemoryBytes: 8 * ht.GiB})
	leave := ht.Occupy(t, grant.dir, 6*ht.GiB)
	ht.Must(h.Resize(self, grant.id, api.Resize{MemoryBytes: ht.GiB}))
	reserved := func() uint64 { return h.State().Grants[0].Holdings[0].MemoryBytes }
	ht.Equal(t, "what is reserved while the tenant holds more than its limit", reserved(), 6*ht.GiB)

	leave()
	h.faults.before("usage returns", func() {
		ht.Must(h.Resize(self, grant.id, api.Resize{MemoryBytes: 5 * ht.GiB}))
		leave = ht.Occupy(t, grant.dir, 5*ht.GiB)
		ht.Must(h.Resize(self, grant.id, api.Resize{MemoryBytes: ht.GiB}))
	})
	h.Sweep()
	ht.Equal(t, "what is reserved after it has taken more", reserved(), 5*ht.GiB)
	leave()
	h.Sweep()
	ht.Equal(t, "what is reserved once it holds nothing", reserved(), ht.GiB)
}

func TestAReserveThatATenantStallsStillGivesWayToALaterTask(t *testing.T) {
	h := newHost(t)
	request := api.Request{ShareIDs: h.shareIDs(onGPU)}
	var later tenant
	h.faults.before("make space", func() { later = h.mustReserve(self, request) })
	_, err := h.Reserve(t.Context(), self, request, watchedNomad{})
	ht.Equal(t, "whether the later task has its grant", h.has(later.id), true)
	ht.ErrorIs(t, "the earlier request", err, api.ErrNoRoom)
}
