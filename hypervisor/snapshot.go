package hypervisor

import (
	"cmp"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/status"
)

// Snapshot returns the host's status, from what each component has last published. It calls no driver, waits for no
// I/O and writes nothing.
func (h *Hypervisor) Snapshot() api.Status {
	view, taskWarnings := h.allocator.View(), h.nomad.GrantWarnings()
	details := make(map[string]status.GrantDetails, len(view.Grants))
	for _, grant := range view.Grants {
		details[grant.ID] = status.GrantDetails{
			Usage: h.dirs.Usage(grant), Summaries: h.meter.Summaries(grant.ID), Warning: taskWarnings[grant.ID],
		}
	}
	oomErrors := make(map[string]uint64, len(view.Inventory.Devices))
	for _, d := range view.Inventory.Devices {
		oomErrors[d.UUID] = h.meter.OOMErrors(d.UUID)
	}
	limited := h.limiter.Status()
	warnings := slices.Concat(
		h.partitions.Warnings(view.Inventory.Devices), h.nomad.Warnings(view.Grants), h.meter.Warnings(),
		limited.Warnings, h.preempting.Warnings())
	if err := h.reloadErr.Err(); err != nil {
		warnings = append(warnings, err.Error())
	}
	return status.Build(status.Inputs{
		Now: time.Now(), Hostname: h.hostname, Version: h.version, Scheduler: h.scheduler,
		View: view, Sample: h.enforcer.Sample(), Enforced: h.enforcer.History(), Details: details, OOMErrors: oomErrors,
		TimeSliced: h.tenants.arbiter.TimeSliced(), FollowingNomad: h.nomad.Following(),
		AdmissionErr: cmp.Or(h.allocator.SaveErr(), h.dirs.SpaceErr()), Warnings: warnings,
		DriverLimits: limited.Limits, Swap: h.tenants.swapper.Snapshot(), SwapMemoryBytes: h.swapMemory.Load(),
	})
}
