package hypervisor

import (
	"context"
	"slices"
	"sync"

	"github.com/prorata-gpu/prorata/hypervisor/internal/census"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/reconcile"
)

// openSocket lets a grant's processes ask to be measured.
func (h *Hypervisor) openSocket(grant ledger.Grant) {
	listener, err := h.folders.Listen(grant)
	if err != nil {
		h.log.Error("cannot open a grant's socket, so its contexts are charged by estimate", "grant", grant.ID, "error", err)
		return
	}
	h.sockets.Add(grant, listener)
}

func (h *Hypervisor) measure(ctx context.Context, uuid string, pid int) (uint64, error) {
	count, err := h.devices.Count(ctx, uuid)
	holder, _ := count.Find(pid)
	return holder.Bytes, err
}

// watched is the last look at one device's processes.
type watched struct {
	count census.Count
	err   error
	late  reconcile.Device
}

// watch holds what the vendors say of each process against the grants, until ctx ends.
func (h *Hypervisor) watch(ctx context.Context) {
	devices := map[string]*watched{}
	every(ctx, watchPeriod, func() { h.look(ctx, devices) })
}

func (h *Hypervisor) look(ctx context.Context, devices map[string]*watched) {
	var looks sync.WaitGroup
	for _, entry := range h.devices.Entries() {
		if devices[entry.UUID] == nil {
			devices[entry.UUID] = &watched{}
		}
		w := devices[entry.UUID]
		looks.Go(func() { h.reconcile(ctx, entry.UUID, w) })
	}
	looks.Wait()
}

// reconcile counts a device's processes, and charges them for what they hold unawares.
func (h *Hypervisor) reconcile(ctx context.Context, uuid string, w *watched) {
	var grants []ledger.Grant
	if len(w.count.Holders) > 0 { // the grants of an idle device cost nothing
		grants = h.grants()
	}
	before := h.accounts(grants, uuid)
	w.count, w.err = h.devices.Count(ctx, uuid)
	for _, charge := range w.late.Sample(before, w.count, h.accounts(grants, uuid)) {
		grant := grants[slices.IndexFunc(grants, func(g ledger.Grant) bool { return g.ID == charge.Grant })]
		// The grant may have just ended. Otherwise the next sample tries again.
		if err := h.folders.SetLate(grant, grant.Position(uuid), charge.Slot, charge.HiddenBytes); err != nil {
			h.log.Debug("cannot charge a process for hidden memory", "grant", grant.ID, "pid", charge.PID, "error", err)
		}
	}
}

func (h *Hypervisor) accounts(grants []ledger.Grant, uuid string) reconcile.Accounts {
	accounts := reconcile.Accounts{}
	for _, grant := range grants {
		if at := grant.Position(uuid); at >= 0 && !grant.Holdings[at].Whole {
			for _, slot := range h.folders.Slots(grant, at) {
				accounts[slot.PID] = append(accounts[slot.PID], reconcile.Account{Grant: grant.ID, Slot: slot})
			}
		}
	}
	return accounts
}
