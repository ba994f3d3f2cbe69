package hypervisor

import (
	"fmt"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// matchingTime is ample for a new grant's allocation to show in a listing.
const matchingTime = 30 * time.Second

func (h *Hypervisor) listDevices() []api.Device {
	return describeDevices(h.devices.Entries(), h.grants(), h.findings())
}

func (h *Hypervisor) status() api.Status {
	h.sweep()
	return h.Snapshot()
}

// Snapshot returns the status as of the last sweep. It calls no driver, writes nothing, and holds up
// no request.
func (h *Hypervisor) Snapshot() api.Status {
	h.mu.Lock()
	grants, nomadError, ledgerError := h.ledger.Grants(), h.nomadError, h.ledgerError
	found, kills := h.found, h.kills.list(time.Now())
	troubles := []error{h.reloadError, h.moveError}
	h.mu.Unlock()
	entries := h.devices.Entries()

	status := api.Status{
		Hostname:       h.options.Hostname,
		Version:        h.options.Version,
		Scheduler:      h.options.Scheduler.String(),
		Devices:        describeDevices(entries, grants, found),
		Grants:         make([]api.Grant, len(grants)),
		Breaches:       kills,
		FollowingNomad: nomadError == nil,
		Maintenance:    h.maintenance,
		Stalled:        ledgerError != nil,
		Warnings:       slices.Concat(h.devices.Warnings(), h.slices.Troubles(), overdrawn(entries, grants), h.nomadWarnings(grants, nomadError)),
	}
	if ledgerError != nil {
		status.Warnings = append(status.Warnings, fmt.Sprintf("no grant can be made until this is mended: %v", ledgerError))
	}
	if h.maintenance {
		status.Warnings = append(status.Warnings, maintenanceNotice)
	}
	for _, trouble := range troubles {
		if trouble != nil {
			status.Warnings = append(status.Warnings, trouble.Error())
		}
	}
	status.Warnings = append(status.Warnings, foreignWarnings(entries, grants, found)...)
	for i, entry := range entries {
		f := found[entry.UUID]
		status.Devices[i].UnattributedBytes = f.unattributedBytes
		status.Devices[i].Arbitrated = h.arbiter.Arbitrated(entry.UUID)
		status.Breaches = append(status.Breaches, f.breaches...)
		if f.err != nil && entry.Healthy {
			status.Warnings = append(status.Warnings, f.err.Error())
		}
	}
	for i, grant := range grants {
		status.Grants[i] = describeGrant(grant, entries)
		if warning := h.mounts.Warning(grant.ID); warning != "" {
			status.Grants[i].Warnings = append(status.Grants[i].Warnings, warning)
			status.Warnings = append(status.Warnings, fmt.Sprintf("grant %s: %s", grant.ID, warning))
		}
		for j, usage := range h.folders.Usage(grant) {
			holding := &status.Grants[i].Devices[j]
			holding.MemoryUsedBytes, holding.Refusals = usage.MemoryBytes, usage.Refusals
			holding.MeteredSeconds, holding.HeldSeconds = usage.Metered.Seconds(), usage.Held.Seconds()
			holding.MemoryMeasuredBytes = found[holding.UUID].tenantOf(grant.ID).UsedBytes
			if holding.Slice != nil {
				holding.MemoryUsedBytes = holding.MemoryMeasuredBytes
			} else if at := slices.IndexFunc(entries, func(e monitor.Entry) bool { return e.UUID == holding.UUID }); at >= 0 && grant.Holdings[j].Whole {
				holding.MemoryUsedBytes = entries[at].Reading.MemoryUsedBytes
			}
		}
	}
	h.describeMetering(&status)
	return status
}

func (h *Hypervisor) nomadWarnings(grants []ledger.Grant, nomadError error) []string {
	const held = "held after its task ends, until Nomad reuses its shares or you run `prorata release`, " +
		"a new task's meta (" + nomadclient.ComputeLimitKey + ", " + nomadclient.QoSKey + ") cannot be read, " +
		"and a new task lacks its volume_mount blocks"
	var all, unmatched int
	for _, grant := range grants {
		if grant.Nomad == nil {
			continue
		}
		if all++; grant.Nomad.Task == (nomadclient.Task{}) && time.Since(grant.Created) > matchingTime {
			unmatched++
		}
	}
	switch {
	case nomadError != nil && (all > 0 || h.settings().Nomad != nil):
		return []string{fmt.Sprintf("not following Nomad (%v), so a grant stays %s", nomadError, held)}
	case unmatched > 0:
		return []string{fmt.Sprintf("%d grant(s) match no allocation that Nomad's token can read; each stays %s. "+
			"Give the token read-job in every namespace that runs GPU jobs", unmatched, held)}
	}
	return nil
}

// overdrawn warns of devices whose grants were made under rules that gave more.
func overdrawn(entries []monitor.Entry, grants []ledger.Grant) (warnings []string) {
	granted := ledger.Granted(grants)
	for _, entry := range entries {
		if !entry.Capacity().Holds(granted[entry.UUID]) {
			warnings = append(warnings, fmt.Sprintf("%s has more granted than its rule now offers; it takes no more until grants end", entry.Device))
		}
	}
	return warnings
}

func describeDevices(entries []monitor.Entry, grants []ledger.Grant, found map[string]findings) []api.Device {
	held := map[string][]string{}
	for _, grant := range grants {
		if grant.Nomad != nil {
			uuid := grant.Holdings[0].UUID
			held[uuid] = append(held[uuid], grant.Nomad.ShareIDs...)
		}
	}
	devices := make([]api.Device, len(entries))
	sums, _ := taken(grants, found)
	byShares, _ := taken(grants, obstacles(found, entries, api.Request{Shares: 1}))
	for i, c := range candidates(entries, sums) {
		devices[i] = api.Device{
			Offer:              c.Offer,
			FreeShares:         c.SharesIn(c.Capacity().Minus(byShares[c.UUID])),
			FreeMemoryBytes:    c.free.MemoryBytes,
			FreeComputePercent: c.free.ComputePercent(),
			NomadShareIDs:      held[c.UUID],
			Reading:            c.Reading,
			ForeignBytes:       found[c.UUID].foreign.Bytes(),
		}
	}
	return devices
}

// describeGrant leaves out the secret, and the usage.
func describeGrant(grant ledger.Grant, entries []monitor.Entry) api.Grant {
	described := api.Grant{ID: grant.ID, Created: grant.Created, QoS: grant.QoS.Level(), Frozen: grant.Frozen, Container: describeContainer(grant.Container)}
	if grant.Container != nil {
		described.Warnings = slices.Clone(grant.Container.Warnings)
	}
	if owner := grant.Process; owner != nil {
		described.Process = &api.Process{PID: owner.PID, UID: owner.UID, Command: owner.Command}
	}
	if owner := grant.Nomad; owner != nil {
		described.Nomad = &api.Nomad{
			ShareIDs: owner.ShareIDs, Namespace: owner.Task.Namespace, Job: owner.Task.Job,
			AllocationID: owner.Task.AllocationID, Task: owner.Task.Name, Driver: owner.Meta.Driver,
		}
		described.Warnings = append(described.Warnings, owner.Warnings...)
	}
	for _, holding := range grant.Holdings {
		allowed := holding.Allowed()
		described.Devices = append(described.Devices, api.Holding{
			UUID: holding.UUID, MemoryBytes: allowed.MemoryBytes, ComputePercent: allowed.ComputePercent(),
			ComputeLimitPercent: device.Amount{Compute: holding.ComputeLimit}.ComputePercent(),
		})
		at := slices.IndexFunc(entries, func(e monitor.Entry) bool { return e.UUID == holding.UUID })
		if at < 0 {
			described.Warnings = append(described.Warnings, fmt.Sprintf("device %s is no longer on this host", holding.UUID))
		} else if d := entries[at].Device; allowed.MemoryBytes < d.ContextBytes {
			described.Warnings = append(described.Warnings, tooSmall(allowed, d))
		}
	}
	describeSizes(grant, &described)
	return described
}

func tooSmall(amount device.Amount, d device.Device) string {
	return fmt.Sprintf("%s of %s is too small for a CUDA context, which alone takes up to about %s; ask for more",
		bytesize.Format(amount.MemoryBytes), d, bytesize.Format(d.ContextBytes))
}
