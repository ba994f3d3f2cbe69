package rig

import (
	"fmt"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
)

// These start a command that bypasses the stub, from a shell that has a tenant's environment.
const (
	WithoutPreload = `env -u LD_PRELOAD -u CUDA_VISIBLE_DEVICES `
	WithoutEnviron = `env -i LD_LIBRARY_PATH="$LD_LIBRARY_PATH" `
)

// WithKillingEnforcer configures the enforcer to kill after a grace period of one second.
func (h Host) WithKillingEnforcer() Host {
	h.Config = "enforcer: {gracePeriod: 1s, action: kill}"
	return h
}

// AwaitBreach waits until the status has a violation whose message has all these parts.
func (h Host) AwaitBreach(parts ...string) (found api.Breach) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		breaches := h.Status().Breaches
		for _, found = range breaches {
			if containsAll(found.Message, parts) {
				return nil
			}
		}
		return fmt.Errorf("no violation says %q: %+v", parts, breaches)
	})
	return found
}

// AwaitMeasured waits until the enforcer attributes so much to the oldest grant, and so much to none.
func (h Host) AwaitMeasured(granted, unattributed uint64) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		status := h.Status()
		got := [2]uint64{status.Grants[0].Devices[0].MemoryMeasuredBytes, status.Devices[0].UnattributedBytes}
		if got != [2]uint64{granted, unattributed} {
			return fmt.Errorf("the grant and nobody have %d, want %d and %d", got, granted, unattributed)
		}
		return nil
	})
}

// SimulatedUUIDs returns those that a spec gives, before any hypervisor has started.
func (h Host) SimulatedUUIDs() (uuids []string) {
	h.T.Helper()
	for _, d := range h.Discovered("--sim", h.Sim).Devices {
		uuids = append(uuids, d.UUID)
	}
	return uuids
}

// AwaitUnmanaged waits until unmanaged processes hold so much of the first device, and returns it.
func (h Host) AwaitUnmanaged(bytes uint64) (d api.Device) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		d = h.Status().Devices[0]
		if d.ForeignBytes != bytes {
			return fmt.Errorf("unmanaged processes hold %d bytes, want %d", d.ForeignBytes, bytes)
		}
		return nil
	})
	return d
}
