package hypervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/hypervisor/internal/slicer"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// openSlices ends the grants that a crash has left without their slice, which no caller was told of.
func (h *Hypervisor) openSlices() (err error) {
	if h.slices, err = slicer.Open(h.options.Home.StateDir, h.options.Vendors, h.grants, h.log); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, grant := range h.ledger.Grants() {
		if slices.ContainsFunc(grant.Holdings, ledger.Holding.AwaitsSlice) {
			h.end(grant.ID, "the hypervisor stopped while making its slice")
		}
	}
	return nil
}

// tendSlices makes the slices of every device match the grants.
func (h *Hypervisor) tendSlices() {
	var passes sync.WaitGroup
	for _, entry := range h.devices.Entries() {
		if entry.Slicing != nil {
			passes.Go(func() { h.slices.Tend(entry.Device) })
		}
	}
	passes.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.found = h.withStrays(h.found)
}

// makeSlices has the hardware follow a grant that was just admitted, or else ends the grant.
func (h *Hypervisor) makeSlices(ctx context.Context, grant ledger.Grant, entries []monitor.Entry, patience time.Time) (ledger.Grant, error) {
	if grant.HasStub() {
		return grant, nil
	}
	grant.Holdings = slices.Clone(grant.Holdings)
	for i := range grant.Holdings {
		holding := &grant.Holdings[i]
		d := entries[slices.IndexFunc(entries, func(e monitor.Entry) bool { return e.UUID == holding.UUID })].Device
		var err error
		for {
			// The task whose shares Nomad has given away may still be on its slice.
			holding.Slice, err = h.slices.Make(grant.ID, d, *holding.Size)
			if !errors.Is(err, slicer.ErrOccupied) || grant.Nomad == nil || ctx.Err() != nil || time.Now().After(patience) {
				break
			}
			time.Sleep(200 * time.Millisecond)
		}
		if err != nil {
			h.abandon(grant, "its slice could not be made")
			h.slices.Tend(d)
			class := api.ErrInternal
			if errors.Is(err, slicer.ErrOccupied) {
				class = api.ErrNoRoom
			}
			return grant, class.Errorf("%s: %s", d, strings.ReplaceAll(err.Error(), "\n", ": "))
		}
	}
	if err := h.recordSlices(grant); err != nil {
		h.abandon(grant, "its slice could not be recorded")
		return grant, err
	}
	return grant, nil
}

func (h *Hypervisor) recordSlices(made ledger.Grant) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	grant, live := h.ledger.Find(made.ID)
	if !live {
		return api.ErrNotFound.Errorf("grant %s was ended while its slice was being made", made.ID)
	}
	grant.Holdings = made.Holdings
	h.ledger.Update(grant)
	h.flush()
	return h.ledgerError
}

func (h *Hypervisor) abandon(grant ledger.Grant, reason string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end(grant.ID, reason)
	h.flush()
}

// withStrays returns the findings together with what slices hold that no grant has.
func (h *Hypervisor) withStrays(found map[string]findings) map[string]findings {
	all := map[string]findings{}
	for _, entry := range h.devices.Entries() {
		f := found[entry.UUID]
		f.strays = entry.Amount(h.slices.StrayShares(entry.UUID))
		all[entry.UUID] = f
	}
	return all
}

// describeSizes adds to a grant's description what the hardware really gives it.
func describeSizes(grant ledger.Grant, described *api.Grant) {
	for i, holding := range grant.Holdings {
		if holding.Size == nil {
			continue
		}
		described.Devices[i].ComputePercent, described.Devices[i].Slice = holding.Size.ComputePercent(), holding.Slice
		described.RuntimeInfo = append(described.RuntimeInfo, api.RuntimeInfo{
			UUID: holding.UUID, Template: holding.Size.Name, MemoryMiB: holding.MemoryBytes >> 20,
		})
		if holding.MemoryBytes < holding.AskedBytes && i == 0 { // its devices are all alike
			described.Warnings = append(described.Warnings, fmt.Sprintf("a whole device has %s usable, which is less than the %s asked for",
				bytesize.Format(holding.MemoryBytes), bytesize.Format(holding.AskedBytes)))
		}
	}
}

// explainSizes tells the one who asked what a request was rounded to.
func explainSizes(grant ledger.Grant, entries []monitor.Entry) string {
	var parts []string
	for _, entry := range entries {
		at := grant.Position(entry.UUID)
		if at < 0 || grant.Holdings[at].Size == nil {
			continue
		}
		holding, part := grant.Holdings[at], "all"
		if holding.Slice != nil {
			part = fmt.Sprintf("slice %d (%s, %.3g%% compute)", holding.Slice.ID, holding.Size, holding.Size.ComputePercent())
		}
		parts = append(parts, fmt.Sprintf("%s of %s", part, entry.Device))
	}
	return strings.Join(parts, ", ")
}
