package hypervisor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/census"
	"github.com/prorata-gpu/prorata/hypervisor/internal/foreign"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// strangers returns the part of a device's last count that is no tenant's.
func (h *Hypervisor) strangers(d device.Device, w *watched, found findings) foreign.Memory {
	var sample foreign.Memory
	if found.unattributedBytes > 0 && d.HasStub() { // on a sliced device, a stranger has a slice
		ours := map[int]bool{}
		for _, tenant := range found.tenants {
			for _, holder := range tenant.Holders {
				ours[holder.PID] = true
			}
		}
		sample.Holders = slices.DeleteFunc(slices.Clone(w.count.Holders), func(p census.Holder) bool { return ours[p.PID] })
		if unknown := w.count.UnknownBytes; unknown > 0 {
			sample.UnknownBytes = unknown - min(unknown, h.unmeasured(d.UUID, found))
		}
	}
	before := cmp.Or(w.strangers, &sample) // what is there at the start counts at once
	w.strangers = &sample
	return sample.Confirmed(*before)
}

// unmeasured returns what tenants may hold of a device under numbers that cannot be told apart.
func (h *Hypervisor) unmeasured(uuid string, found findings) (bytes uint64) {
	for _, grant := range h.grants() {
		if at := grant.Position(uuid); at >= 0 {
			held := grant.Holdings[at].MemoryBytes
			if !grant.Holdings[at].Whole {
				held = min(held, h.folders.Usage(grant)[at].MemoryBytes)
			}
			bytes += held - min(held, found.tenantOf(grant.ID).UsedBytes)
		}
	}
	return bytes
}

// promised sums by device the grants, and the memory that is not ours to grant.
func promised(grants []ledger.Grant, found map[string]findings) map[string]device.Amount {
	sums := ledger.Granted(grants)
	for uuid, f := range found {
		sums[uuid] = sums[uuid].Plus(device.Amount{MemoryBytes: f.foreign.Bytes()})
	}
	return sums
}

// obstacles returns the findings as they bear on a request. A device in the whole layout is handed out
// as it is, with no promise of an amount of memory, so unmanaged processes such as a desktop do not
// keep it from a request for its share. They do count against a request for memory.
func obstacles(found map[string]findings, entries []monitor.Entry, r api.Request) map[string]findings {
	if r.MemoryBytes > 0 || !slices.ContainsFunc(entries, func(e monitor.Entry) bool { return e.Whole }) {
		return found
	}
	found = maps.Clone(found)
	for _, entry := range entries {
		if f, ok := found[entry.UUID]; ok && entry.Whole {
			f.foreign = foreign.Memory{}
			found[entry.UUID] = f
		}
	}
	return found
}

// foreignWarnings tell of unmanaged processes on the devices that are shared.
func foreignWarnings(entries []monitor.Entry, grants []ledger.Grant, found map[string]findings) (warnings []string) {
	granted := ledger.Granted(grants)
	for _, entry := range entries {
		memory := found[entry.UUID].foreign
		bytes := memory.Bytes()
		if bytes == 0 || entry.Shares == 0 {
			continue
		}
		var pids []int
		for _, holder := range memory.Holders {
			pids = append(pids, holder.PID)
		}
		who, outcome := "processes with no grant", "which is offered to nobody"
		if slices.Sort(pids); len(pids) > 0 {
			who += " (" + describePIDs(pids) + ")"
		}
		if entry.Whole {
			outcome = "so a task that gets the whole GPU has that much less"
		} else if bytes+granted[entry.UUID].MemoryBytes > entry.MemoryBytes {
			outcome = "so its tenants may run out of memory within their limits; stop them, or leave the card to them with ignored_gpu_ids"
		}
		warnings = append(warnings, fmt.Sprintf("%s hold %s of %s, %s", who, bytesize.Format(bytes), entry.Device, outcome))
	}
	return warnings
}

// blameStrangers adds to a refusal for want of room what strangers hold. The caller holds h.mu.
func (h *Hypervisor) blameStrangers(refusal error, entries []monitor.Entry) error {
	if errors.Is(refusal, api.ErrNoRoom) {
		for _, warning := range foreignWarnings(entries, h.ledger.Grants(), h.found) {
			refusal = fmt.Errorf("%w; %s", refusal, warning)
		}
	}
	return refusal
}
