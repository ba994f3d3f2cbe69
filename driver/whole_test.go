package driver

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
)

func wholeDevice(uuid string, ratings device.Ratings) api.Device {
	return api.Device{FreeShares: 1, Offer: device.Offer{
		Device:  device.Device{UUID: uuid, Model: "NVIDIA A100", PCIBusID: "0000:3b:00.0", Ratings: ratings},
		Sharing: device.Sharing{Resource: "nvidia/gpu", Shares: 1, Whole: true},
		Healthy: true,
	}}
}

func TestTheLowestUUIDGivesAWholeGroupItsAttributes(t *testing.T) {
	got := wholeGroup(group{
		wholeDevice("GPU-b", device.Ratings{BAR1Bytes: 1 << 28, MemoryClockMHz: 1000}),
		wholeDevice("GPU-a", device.Ratings{Display: true}),
	})
	if first := got.Instances[0]; first.Id != "GPU-a" || got.Attributes["display_state"].GetText() != "1" {
		t.Errorf("got %v", got)
	}
	if got.Attributes["bar1"] != nil || got.Attributes["memory_clock"] != nil {
		t.Errorf("figures that the GPU lacks are attributes: %v", got.Attributes)
	}
}

func TestWholeStatsAreNotAvailableRatherThanMissing(t *testing.T) {
	instance := wholeDevice("MIG-a", device.Ratings{TotalMemoryBytes: 100 << 20})
	instance.MIG = &device.MIG{Profile: "1g.5gb"}
	instance.Reading = device.Reading{MemoryUsedBytes: 7 << 20, Details: &device.Details{MemoryReservedBytes: 2 << 20}}
	stats := report(api.Status{Devices: []api.Device{instance}}, time.Now()).Groups[0]
	entry := stats.Instances["MIG-a"]
	if stats.Name != "NVIDIA A100 MIG 1g.5gb" || entry.Summary.Integer.Value != 9 || entry.Summary.OutOf.Value != 100 {
		t.Errorf("got %v", stats)
	}
	names := []string{"Power usage", "GPU utilization", "Temperature", "BAR1 buffer state", "ECC L1 errors"}
	for _, name := range names {
		if got := entry.Details.Values[name]; got.GetText().GetValue() != "N/A" || got.Unit == "" || got.OutOf != nil {
			t.Errorf("%s is %v", name, got)
		}
	}
}

func TestStatsDoNotActOnATerminal(t *testing.T) {
	d := wholeDevice("GPU-a", device.Ratings{})
	d.Cordoned, d.CordonReason = true, "fan\x1b[2J\u202e"
	if got := deviceStats(d)["Phase"].Text.Value; got != `cordoned: fan\x1b[2J\u202e` {
		t.Errorf("got %q", got)
	}
}

func configured(t *testing.T, block map[string]any) (*Plugin, error) {
	t.Helper()
	// t.TempDir has the test's name in it, which can exceed the length limit of a socket's path.
	dir, err := os.MkdirTemp("", "plugin")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	block["socket"] = filepath.Join(dir, "control.sock")
	data, err := msgpack.Marshal(block)
	if err != nil {
		t.Fatal(err)
	}
	p := New("test", hclog.NewNullLogger())
	_, err = p.SetConfig(t.Context(), &wire.Config{Msgpack: data})
	return p, err
}

func TestADisabledPluginOffersNothing(t *testing.T) {
	p, err := configured(t, map[string]any{"enabled": false})
	if err != nil {
		t.Fatal(err)
	}
	if devices, err := p.settings.Load().hypervisor.Devices(t.Context()); len(devices) > 0 || err != nil {
		t.Errorf("got %v, %v", devices, err)
	}
	_, err = p.Reserve(t.Context(), &wire.ReserveRequest{Ids: []string{"GPU-a"}})
	if err == nil || !strings.Contains(err.Error(), "enabled = false") {
		t.Errorf("got %v", err)
	}
}

func TestFingerprintPeriodIsAnUpperBound(t *testing.T) {
	for text, want := range map[string]time.Duration{"1m": time.Second, "500ms": time.Second / 2, "0s": minPeriod} {
		p, err := configured(t, map[string]any{"fingerprint_period": text})
		if got := p.settings.Load().period; err != nil || got != want {
			t.Errorf("%s gave %v, %v", text, got, err)
		}
	}
	if _, err := configured(t, map[string]any{"fingerprint_period": "60"}); err == nil {
		t.Error("a period with no unit was accepted")
	}
}
