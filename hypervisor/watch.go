package hypervisor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/device"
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

// A device at rest gets one look in restingLooks.
const restingLooks = 10

// watched is what one look at a device's processes leaves for the next.
type watched struct {
	count     census.Count
	usedBytes uint64 // of the device
	grants    []ledger.Grant
	calm      int // for how many looks it has been idle, with those two the same
	failures  int
	timed     time.Time       // up to when it is known who was busy
	tells     bool            // whether the driver said so when it was last asked
	strangers *foreign.Memory // as sampled, confirmed or not
	late      reconcile.Device
	roll      membership.Roll
	stopwatch enforce.Stopwatch
}

// rests reports whether a look can be left out, which spares the driver and the grants' files. The looks
// that follow a change are not, since a charge and a stranger take two samples.
func (w *watched) rests(reading device.Reading, grants []ledger.Grant, last findings) bool {
	idle := reading.UtilizationPercent != nil && *reading.UtilizationPercent == 0
	for _, activity := range last.activity {
		idle = idle && activity == device.Activity{}
	}
	over := slices.ContainsFunc(last.tenants, func(t enforce.Tenant) bool { return t.UsedBytes > t.AllowedBytes })
	if w.calm++; !idle || reading.MemoryUsedBytes != w.usedBytes || !ledger.Unchanged(grants, w.grants) || w.failures > 0 || over {
		w.calm = 0
	}
	w.usedBytes, w.grants = reading.MemoryUsedBytes, grants
	return w.calm > 3 && w.calm%restingLooks != 0
}

// look holds what the vendors say of each process against the grants. Only one runs at a time.
func (h *Hypervisor) look(ctx context.Context) {
	entries, grants, last := h.devices.Entries(), h.grants(), h.findings()
	results := make([]findings, len(entries))
	var looks sync.WaitGroup
	for i, entry := range entries {
		if h.watched[entry.UUID] == nil {
			h.watched[entry.UUID] = &watched{}
		}
		w := h.watched[entry.UUID]
		if results[i] = last[entry.UUID]; w.rests(entry.Reading, grants, results[i]) {
			results[i].resting, w.timed = true, time.Now()
			continue
		}
		looks.Go(func() {
			err := h.reconcile(ctx, entry.UUID, w)
			if err == nil {
				results[i], w.failures = h.enforce(ctx, entry.Device, w), 0
				results[i].foreign = h.strangers(entry.Device, w, results[i])
				results[i].activity = h.activity(ctx, entry.UUID, w)
				return
			}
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
	if len(w.count.Holders) > 0 { // the grants of an idle device cost nothing
		grants = h.grants()
	}
	before := h.accounts(grants, uuid)
	count, err := h.devices.Count(ctx, uuid)
	if err != nil {
		return err
	}
	w.count = count
	after := before
	if !before.Cover(count) {
		after = h.accounts(grants, uuid)
	}
	for _, charge := range w.late.Sample(before, count, after) {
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
