package hypervisor

import (
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

// stallLedger makes the next write of the ledger block until resume is called, and then fail. Its pipe is full, and
// stalled returns once a writer has opened it.
func stallLedger(h *host) (stalled, resume func()) {
	path := h.ledgerPath() + ".new"
	ht.Check(h.t, unix.Mkfifo(path, 0o600))
	reader := ht.Must(os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0))
	filler := ht.Must(unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))
	for full := false; !full; {
		_, err := unix.Write(filler, make([]byte, 4096))
		full = err != nil
	}
	ht.Check(h.t, unix.Close(filler))
	h.t.Cleanup(func() { _ = reader.Close() })

	hasWriter := func() bool {
		poll := []unix.PollFd{{Fd: int32(reader.Fd()), Events: unix.POLLIN}}
		_, err := unix.Poll(poll, 0)
		return err == nil && poll[0].Revents&unix.POLLHUP == 0
	}
	stalled = func() { ht.Eventually(h.t, "the ledger is being written", hasWriter) }
	return stalled, func() { ht.Must(io.Copy(io.Discard, reader)) }
}

func TestReadersAnswerWhileALedgerWriteIsBlocked(t *testing.T) {
	t.Parallel()
	h, ctx, owner := newHost(t).run(), t.Context(), ht.StartChild(t)
	h.grant(ht.GiB)
	ht.Must(h.allocator.Reserve(ctx, allocator.Caller{PID: owner.PID}, api.Request{Shares: 1}, h.nomad))
	stalled, resume := stallLedger(h)
	blocked := make(chan error, 1)
	go func() {
		_, err := h.allocator.Reserve(ctx, self, api.Request{Shares: 100}, h.nomad)
		blocked <- err
	}()
	stalled()

	owner.Stop() // a reader that reaped this grant would wait for the lock
	ht.Equal(t, "the number of grants in the status", len(ht.Must(h.client.Status(ctx)).Grants), 1)
	ht.Equal(t, "their number in a snapshot", len(h.Snapshot().Grants), 1)
	ht.Equal(t, "the shares that the unsaved grant would take", ht.Must(h.client.Devices(ctx))[1].FreeShares, 100)
	ht.Must(h.client.Usage(ctx, "", ""))
	ht.Must(h.client.Stories(ctx, h.Snapshot().Grants[0].ID))
	ht.Equal(t, "a placement's refusal", ht.Must(h.client.Place(ctx, api.Request{Shares: 1})).Refusal, "")
	ht.Eventually(t, "the status says that the disk is stalled", func() bool { return h.Snapshot().Stalled })
	ht.Equal(t, "the number of requests that have returned", len(blocked), 0)

	resume()
	ht.Contains(t, "the blocked request's error", <-blocked, "ledger.json")
	ht.Eventually(t, "the ledger is saved again", func() bool { return !h.Snapshot().Stalled })
}

func TestReadersWriteNothing(t *testing.T) {
	h, owner := newHost(t), ht.StartChild(t)
	r := ht.Must(h.allocator.Reserve(t.Context(), allocator.Caller{PID: owner.PID}, api.Request{Shares: 1}, h.nomad))
	owner.Stop()
	state, file := h.allocator.State(), ht.Must(os.Stat(h.ledgerPath()))
	ht.Equal(t, "the number of grants in a snapshot", len(h.Snapshot().Grants), 0)
	for _, path := range []string{"/v1/status", "/v1/devices"} {
		ht.Equal(t, "the code of "+path, h.request(self, "GET "+path, nil), "")
	}
	ht.Equal(t, "the state", h.allocator.State(), state)
	ht.Equal(t, "whether the ledger is the same file", os.SameFile(file, ht.Must(os.Stat(h.ledgerPath()))), true)
	ht.Equal(t, "whether the grant is marked as ended", ht.ReadLimits(ht.DirOf(r.Grant.ID, r.Edits)).Ended, false)
}

func TestAnUnwritableLedgerStopsOnlyWhatPromisesCapacity(t *testing.T) {
	t.Parallel()
	h, ctx := newHost(t).run(), t.Context()
	request := api.Request{Shares: 10}
	released, thawed := ht.Must(h.client.Reserve(ctx, request)).Grant, ht.Must(h.client.Reserve(ctx, request)).Grant
	ht.Must(h.client.Freeze(ctx, thawed.ID))
	fix := ht.BreakWrites(t, h.ledgerPath())

	_, err := h.client.Reserve(ctx, request)
	ht.ErrorIs(t, "a request", err, api.ErrInternal)
	_, err = h.client.Resize(ctx, thawed.ID, api.Resize{MemoryBytes: 8 * ht.GiB})
	ht.Contains(t, "the error of a resize", err, "was not changed")
	ht.Check(t, h.client.Release(ctx, released.ID))
	ht.Must(h.client.Thaw(ctx, thawed.ID))
	ht.Contains(t, "the error of the shutdown", h.stop(), "ledger.json")

	status := h.reopen().run().Snapshot()
	ht.Equal(t, "whether the status says so", status.Stalled, true)
	ht.Equal(t, "the number of grants after a restart", len(status.Grants), 1)
	ht.Equal(t, "whether that is frozen", status.Grants[0].Frozen, false)
	ht.Equal(t, "its memory", status.Grants[0].Devices[0].MemoryBytes, thawed.Devices[0].MemoryBytes)

	fix()
	ht.Eventually(t, "the ledger is saved", func() bool { return !h.Snapshot().Stalled })
	saved := string(ht.Must(os.ReadFile(h.ledgerPath())))
	ht.Equal(t, "whether it has the released grant", strings.Contains(saved, released.ID), false)
}
