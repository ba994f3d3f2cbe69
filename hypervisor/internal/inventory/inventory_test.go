package inventory_test

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
)

// troubled is a vendor whose every discovery has some trouble.
type troubled struct {
	device.Vendor
	devices []device.Device
}

func (*troubled) Name() string { return "acme" }

func (v *troubled) Discover() ([]device.Device, error) {
	return v.devices, errors.New("a card does not answer")
}

func TestOnlyAnUnreadCardKeepsItsDevices(t *testing.T) {
	vendor := &troubled{devices: []device.Device{{UUID: "GPU-0", MemoryBytes: 1 << 30}, {UUID: "GPU-1", Index: 1, MemoryBytes: 1 << 30}}}
	m := inventory.New([]device.Vendor{vendor}, device.Policy{}, slog.New(slog.DiscardHandler))
	first := m.Scan(t.Context(), inventory.OffersOnly)
	vendor.devices = []device.Device{{UUID: "MIG-0", MemoryBytes: 1 << 29, MIG: &device.MIG{CardUUID: "GPU-0"}}}
	if err := errors.Join(first, m.Scan(t.Context(), inventory.OffersOnly)); err != nil {
		t.Fatal(err)
	}
	if got := m.Snapshot().Devices; len(got) != 2 || got[0].UUID != "MIG-0" || got[1].UUID != "GPU-1" {
		t.Fatalf("the devices are %+v", got)
	}
}
