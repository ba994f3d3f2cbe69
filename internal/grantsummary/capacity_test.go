package grantsummary

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

func TestStrandedSharesNameTheirCause(t *testing.T) {
	d := api.Device{FreeShares: 1, FreeMemoryBytes: 1 << 30, FreeComputePercent: 100}
	d.MemoryBytes, d.Sharing = 4<<30, device.Sharing{Shares: 4, ShareBytes: 1 << 30}
	for foreign, want := range map[uint64]string{
		0: "more compute is left than memory", 3 << 30: "unmanaged processes hold 3 GiB of its memory",
	} {
		d.ForeignBytes = foreign
		if got := CapacityOf(d, api.Status{}); got.Stranded != 3 || got.Shortage != want {
			t.Errorf("got %d stranded shares because %q, want 3 because %q", got.Stranded, got.Shortage, want)
		}
	}
}

func TestSumsCountATenantOfTwoDevicesOnce(t *testing.T) {
	var first, second, other Sum
	for uuid, sum := range map[string]*Sum{"a": &first, "b": &second, "c": &other} {
		sum.Add(Summary{UUIDs: []string{"a", "b"}, Shares: 10}, uuid)
	}
	got := fmt.Sprint(first.Tenants, second.Tenants, first.Shares, second.Shares, other.Shares)
	if want := "1 0 10 10 0"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnNPUsRecommendedSizeIsOneOfItsTemplates(t *testing.T) {
	var npu api.Device
	npu.UUID, npu.MemoryBytes, npu.Sharing = "npu", 10000, device.Sharing{Shares: 100, ShareBytes: 100}
	npu.Slicing = &device.Slicing{
		Shares: 100, Templates: []device.Template{{Shares: 20, Amount: device.Amount{MemoryBytes: 1900}}},
	}
	ended := story("ended", 1)
	ended.Ended, ended.Devices[0].UUID = time.Unix(1, 0), npu.UUID
	got := slices.Collect(All(api.Status{Devices: []api.Device{npu}}, []api.Story{ended}))[0]
	if !got.Sliced || got.RecommendedShares != 20 || got.RecommendedBytes != 1900 {
		t.Errorf("got %+v", got)
	}
}
