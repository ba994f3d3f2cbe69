// Package status puts a host's state in the control API's terms. It is pure: it does no I/O and reads no clock.
package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/accounting"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	"github.com/prorata-gpu/prorata/hypervisor/internal/cgrouplimit"
	"github.com/prorata-gpu/prorata/hypervisor/internal/enforcer"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// Inputs are what each component has last published.
type Inputs struct {
	Now                          time.Time
	Hostname, Version, Scheduler string

	View     allocator.View
	Sample   enforcer.Sample
	Enforced enforcer.History
	// DriverLimits are the hard limits on the tenants' cgroups.
	DriverLimits map[cgrouplimit.Holding]uint64
	// Details are by grant ID.
	Details map[string]GrantDetails
	// OOMErrors are by device UUID.
	OOMErrors map[string]uint64
	// Swap may be nil on a host with no swap region.
	Swap            *swap.Snapshot
	SwapMemoryBytes uint64
	// TimeSliced has the UUIDs of the devices that are being time-sliced.
	TimeSliced     []string
	FollowingNomad bool
	// AdmissionErr says why no grant can be made, if none can.
	AdmissionErr error
	// Warnings are the components' own messages.
	Warnings []string
}

// GrantDetails are what is known of a grant beside its record. The lists go with its holdings.
type GrantDetails struct {
	Usage     []grantdir.Usage
	Summaries []accounting.Summary
	Warning   string
}

// Build returns the status of a host.
func Build(in Inputs) api.Status {
	status := api.Status{
		Hostname:       in.Hostname,
		Version:        in.Version,
		Scheduler:      in.Scheduler,
		Devices:        Devices(in.View),
		Grants:         make([]api.Grant, 0, len(in.View.Grants)),
		Breaches:       in.Enforced.RecentKills(in.Now),
		FollowingNomad: in.FollowingNomad,
		Maintenance:    in.View.Inventory.Maintenance,
		Stalled:        in.AdmissionErr != nil,
		Warnings:       in.warnings(),
	}
	for i := range status.Devices {
		d := &status.Devices[i]
		sample, counts := in.Sample[d.UUID], in.Enforced.Counts[d.UUID]
		d.UnattributedBytes, d.Arbitrated = sample.UnattributedBytes, slices.Contains(in.TimeSliced, d.UUID)
		d.Breaches, d.Kills, d.OOMErrors = counts.Breaches, counts.Kills, in.OOMErrors[d.UUID]
		status.Breaches = append(status.Breaches, sample.Breaches...)
	}
	hasProcess := func(h api.Holding) bool { return h.MemoryMeasuredBytes > 0 }
	for _, grant := range in.View.Grants {
		measured := in.measuredGrant(grant)
		if grant.OnStandby() && !slices.ContainsFunc(measured.Devices, hasProcess) {
			status.Standby = append(status.Standby, measured)
		} else {
			status.Grants = append(status.Grants, measured)
		}
	}
	in.addSwapTotals(&status)
	return status
}

func (in Inputs) warnings() []string {
	snapshot := in.View.Inventory
	warnings := slices.Concat(snapshot.Warnings, in.Warnings)
	if in.AdmissionErr != nil {
		warnings = append(warnings, fmt.Sprintf("cannot create new grants: %v", in.AdmissionErr))
	}
	if snapshot.Maintenance {
		warnings = append(warnings, inventory.MaintenanceNotice)
	}
	for _, account := range in.View.Accounts() {
		if warning := account.OvercommitWarning(); warning != "" {
			warnings = append(warnings, warning)
		}
		if err := in.Sample[account.UUID].Err; err != nil && account.Healthy {
			warnings = append(warnings, err.Error())
		}
	}
	warnings = append(warnings, in.View.UnmanagedWarnings()...)
	for _, grant := range in.View.Grants {
		if warning := in.Details[grant.ID].Warning; warning != "" {
			warnings = append(warnings, fmt.Sprintf("grant %s: %s", grant.ID, warning))
		}
	}
	return warnings
}

// measuredGrant is [Grant] with what its tenant uses.
func (in Inputs) measuredGrant(grant ledger.Grant) api.Grant {
	devices, details := in.View.Inventory.Devices, in.Details[grant.ID]
	described := Grant(grant, devices)
	if details.Warning != "" {
		described.Warnings = append(described.Warnings, details.Warning)
	}
	for i, holding := range grant.Holdings {
		h := &described.Devices[i]
		h.DriverLimitBytes = in.DriverLimits[cgrouplimit.Holding{GrantID: grant.ID, UUID: h.UUID}]
		switch {
		case holding.Whole || holding.Size != nil:
			h.MemoryEnforcement = api.EnforcedByHardware
		case h.DriverLimitBytes > 0:
			h.MemoryEnforcement = api.EnforcedByStubAndDriver
		default:
			h.MemoryEnforcement = api.EnforcedByStub
		}
	}
	for i, usage := range details.Usage {
		h := &described.Devices[i]
		h.MemoryUsedBytes, h.Refusals = usage.MemoryBytes, usage.Refusals
		h.MeteredSeconds, h.HeldSeconds = usage.Metered.Seconds(), usage.Throttled.Seconds()
		h.MemoryMeasuredBytes = in.Sample[h.UUID].TenantOf(grant.ID).UsedBytes
		// The stub counts nothing where the hardware is the limit.
		if d, ok := devices.Find(h.UUID); h.Slice != nil {
			h.MemoryUsedBytes = h.MemoryMeasuredBytes
		} else if ok && grant.Holdings[i].Whole {
			h.MemoryUsedBytes = d.Reading.MemoryUsedBytes
		}
	}
	for i, s := range details.Summaries[:min(len(details.Summaries), len(described.Devices))] {
		h := &described.Devices[i]
		h.Shares, h.Breaches, h.Kills = s.Shares, s.Breaches, s.Kills
		h.BusySeconds, h.ComputeUsedPercent, h.EncoderPercent = s.BusySeconds, s.ComputeUsedPercent, s.EncoderPercent
	}
	if grant.Swappable {
		in.addSwapUse(&described, details.Usage)
	}
	return described
}

// Grant returns a grant's record with the warnings for its owner.
func Grant(grant ledger.Grant, devices inventory.Devices) api.Grant {
	described := grant.Describe()
	warn := func(format string, args ...any) {
		described.Warnings = append(described.Warnings, fmt.Sprintf(format, args...))
	}
	for i, holding := range grant.Holdings {
		d, ok := devices.Find(holding.UUID)
		if grant.Swappable && d.HasSwapRegion() { // the rule has the administrator's own estimate
			d.ContextBytes = min(d.ContextBytes, d.Swap.UnswappableBytes)
		}
		if allowed := holding.Allowed().MemoryBytes; !ok {
			warn("device %s is no longer on this host", holding.UUID)
		} else if allowed < d.ContextBytes {
			warn("%s of %s is too small for a CUDA context, which alone takes up to about %s; "+
				"request more shares or memory",
				bytesize.Format(allowed), d.Device, bytesize.Format(d.ContextBytes))
		}
		if holding.MemoryBytes < holding.AskedBytes && i == 0 { // its devices are all alike
			warn("a whole device has %s usable, which is less than the %s asked for",
				bytesize.Format(holding.MemoryBytes), bytesize.Format(holding.AskedBytes))
		}
	}
	return described
}
