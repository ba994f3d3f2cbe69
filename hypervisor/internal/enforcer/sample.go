package enforcer

import (
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
)

// Sample is what one pass saw on each device, by its UUID. It is never changed once it is published.
type Sample map[string]DeviceSample

// DeviceSample is what one pass saw on a device.
type DeviceSample struct {
	Tenants []Tenant
	// Breaches are the ongoing violations.
	Breaches []api.Breach
	// UnattributedBytes are held by processes that cannot be shown to belong to a grant.
	UnattributedBytes uint64
	// Activity is by the driver's pids. It is nil if the driver does not tell.
	Activity map[int]device.Activity
	// Skipped means that the device is idle, and all this is from an earlier pass.
	Skipped bool
	// Err says why nothing has been seen for some time.
	Err error

	// unmanaged is the part of UnattributedBytes that is surely no tenant's.
	unmanaged unmanagedMemory
}

// TenantOf returns the tenant that has a grant, or the zero value.
func (s DeviceSample) TenantOf(grantID string) Tenant {
	for _, tenant := range s.Tenants {
		if slices.Contains(tenant.Grants, grantID) {
			return tenant
		}
	}
	return Tenant{}
}

// HasProcessOf reports whether a process that was attributed to a grant still runs, with the stub or without.
func (s Sample) HasProcessOf(grant ledger.Grant) bool {
	return slices.ContainsFunc(grant.Holdings, func(holding ledger.Holding) bool {
		return len(running(s[holding.UUID].TenantOf(grant.ID).Holders)) > 0
	})
}

// Observed returns the sample as numbers for placement. It leaves out the processes that have exited since, where
// that frees memory: the unmanaged ones, and those with none of the live grants.
func (s Sample) Observed(live []ledger.Grant) placement.Observed {
	anyIsLive := ledger.HasAnyOf(live)
	observed := make(placement.Observed, len(s))
	for uuid, sample := range s {
		var use placement.DeviceUse
		use.UnmanagedBytes, use.UnmanagedPIDs = sample.unmanaged.current()
		for _, tenant := range sample.Tenants {
			holders := tenant.Holders
			if !anyIsLive(tenant.Grants) {
				holders = running(holders)
			}
			if len(holders) > 0 {
				use.Tenants = append(use.Tenants, placement.TenantUse{Grants: tenant.Grants, Bytes: bytesOf(holders)})
			}
		}
		observed[uuid] = use
	}
	return observed
}

func running(holders []Holder) []Holder {
	return slices.DeleteFunc(slices.Clone(holders), Holder.Gone)
}

func bytesOf(holders []Holder) (sum uint64) {
	for _, holder := range holders {
		sum += holder.Bytes
	}
	return sum
}

func pidsOf(holders []Holder) (pids []int) {
	for _, holder := range holders {
		pids = append(pids, holder.PID)
	}
	return pids
}
