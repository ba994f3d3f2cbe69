package inventory_test

import (
	"fmt"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
)

func TestSwappableSharesNeverExceedSwapMemory(t *testing.T) {
	vendor := ht.NewVendor(ht.GPU(1))
	vendors := []device.Vendor{vendor}
	policy := device.Policy{
		Rules:           []device.Rule{{Shares: 2, Swap: &device.SwapRule{Shares: 2, Factor: 2}}},
		SwapMemoryBytes: 2 * ht.GPU(1).MemoryBytes,
	}
	inv := inventory.New(vendors, policy, ht.Log())
	ht.Check(t, inv.Scan(t.Context(), inventory.WithEdits))
	if len(inv.Snapshot().Devices[0].Edits.Nodes) == 0 {
		t.Error("a device that has only a swap region has no edits for its tenants")
	}

	smaller := policy
	smaller.SwapMemoryBytes -= 1 << 20
	err := inv.Reconfigure(t.Context(), vendors, smaller, func(inventory.Devices, func()) error { return nil })
	ht.Contains(t, "the refusal of a reload", []string{fmt.Sprint(err)}, "4 swappable shares on 1 device(s)")

	vendor.Edit(func(h *ht.Hardware) { h.Devices = []device.Device{ht.GPU(0), ht.GPU(1)} })
	for range 2 {
		if inv.Scan(t.Context(), inventory.WithEdits) == nil {
			t.Error("a second GPU is no error")
		}
		ht.Equal(t, "the shared devices", labels(inv, func(d inventory.Device) bool { return d.IsShared() }), "[1]")
		ht.Contains(t, "the warnings", inv.Snapshot().Warnings, "8 swappable shares on 2 device(s)")
	}
}

func TestGuaranteedSharesCannotHaveTheNameOfSwappableOnes(t *testing.T) {
	policy := device.Policy{SwapMemoryBytes: 64 * ht.GiB, Rules: []device.Rule{
		{UUIDs: []string{ht.GPU(0).UUID}, Shares: 4, Swap: &device.SwapRule{Shares: 2, Factor: 2}},
		{UUIDs: []string{ht.GPU(1).UUID}, Shares: 4, Resource: "acme/swap"},
	}}
	inv := inventory.New([]device.Vendor{ht.NewVendor(ht.GPU(0), ht.GPU(1))}, policy, ht.Log())
	ht.Contains(t, "the error", inv.Scan(t.Context(), inventory.WithEdits),
		`resourceName "acme/swap" is also the name of the swappable shares of device 0`)
}
