package hypervisor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/census"
	"github.com/prorata-gpu/prorata/hypervisor/internal/enforce"
	"github.com/prorata-gpu/prorata/hypervisor/internal/foreign"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/membership"
	"github.com/prorata-gpu/prorata/hypervisor/internal/reconcile"
)

// openSocket lets a grant's processes ask to be measured, and take turns.
func (h *Hypervisor) openSocket(grant ledger.Grant) {
	h.arbiter.Put(grant)
	listener, err := h.folders.Listen(grant)
	if err != nil {
		h.log.Error("cannot open a grant's socket, so its contexts are charged by estimate and it takes no turns", "grant", grant.ID, "error", err)
		return
	}
	h.sockets.Add(grant, listener)
}

func (h *Hypervisor) measure(ctx context.Context, uuid string, pid int) (uint64, error) {
	count, err := h.devices.Count(ctx, uuid)
	holder, _ := count.Find(pid)
	return holder.Bytes, err
}

// patientLooks is how many counts in a row may fail before the status says so.
const patientLooks = 5

// While the driver's count of a device stands still, its grants' files are read at one look in restingLooks.
const restingLooks = 5

// watched is what one look at a device's processes leaves for the next.
type watched struct {
	count     census.Count
	still     int // for how many looks the count has been the same
	failures  int
	timed     time.Time       // up to when it is known who was busy
	tells     bool            // whether the driver said so when it was last asked
	strangers *foreign.Memory // as sampled, confirmed or not
	late      reconcile.Device
	roll      membership.Roll
	stopwatch enforce.Stopwatch
}

// resting is false for two looks after a change, since a charge takes two samples.
func (w *watched) resting() bool {
	return w.still > 2 && w.still%restingLooks != 0
}

// look holds what the vendors say of each process against the grants. Only one runs at a time.
func (h *Hypervisor) look(ctx context.Context) {
	entries, last := h.devices.Entries(), h.findings()
	results := make([]findings, len(entries))
	var looks sync.WaitGroup
	for i, entry := range entries {
		if h.watched[entry.UUID] == nil {
			h.watched[entry.UUID] = &watched{}
		}
		w := h.watched[entry.UUID]
		looks.Go(func() {
			err := h.reconcile(ctx, entry.UUID, w)
			if err == nil {
				results[i], w.failures = h.enforce(ctx, entry.Device, w), 0
				results[i].foreign = h.strangers(entry.Device, w, results[i])
				results[i].activity = h.activity(ctx, entry.UUID, w)
				results[i].resting = w.resting() && entry.Reading.UtilizationPercent != nil && *entry.Reading.UtilizationPercent == 0
				return
			}
			results[i] = last[entry.UUID]
			results[i].activity, results[i].resting = nil, false
			if w.failures++; w.failures == patientLooks {
				results[i].err = fmt.Errorf("cannot list the processes of %s (%w), so only the stub limits its tenants", entry.Device, err)
				h.log.Warn(results[i].err.Error())
			}
		})
	}
	looks.Wait()
	found := map[string]findings{}
	for i, entry := range entries {
		found[entry.UUID] = results[i]
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.found = h.withStrays(found)
}

// findings returns the last look's results by device. The caller must not change them.
func (h *Hypervisor) findings() map[string]findings {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.found
}

// reconcile counts a device's processes, and charges them for what they hold unawares.
func (h *Hypervisor) reconcile(ctx context.Context, uuid string, w *watched) error {
	var grants []ledger.Grant
	resting := w.resting()
	if len(w.count.Holders) > 0 && !resting { // the grants of an idle device cost nothing
		grants = h.grants()
	}
	before := h.accounts(grants, uuid)
	count, err := h.devices.Count(ctx, uuid)
	if err != nil {
		return err
	}
	if w.still++; !slices.Equal(count.Holders, w.count.Holders) {
		w.still = 0
	}
	if w.count = count; resting && w.still == 0 {
		return h.reconcile(ctx, uuid, w) // the count has moved, so it is taken again between two readings
	} else if resting {
		return nil
	}
	for _, charge := range w.late.Sample(before, w.count, h.accounts(grants, uuid)) {
		grant := grants[slices.IndexFunc(grants, func(g ledger.Grant) bool { return g.ID == charge.Grant })]
		// The grant may have just ended. Otherwise the next sample tries again.
		if err := h.folders.SetLate(grant, grant.Position(uuid), charge.Slot, charge.HiddenBytes); err != nil {
			h.log.Debug("cannot charge a process for hidden memory", "grant", grant.ID, "pid", charge.PID, "error", err)
		}
	}
	return nil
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
