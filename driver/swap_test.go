package driver

import (
	"fmt"
	"slices"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// idleSwapGPU has ten shares, of which one is reserved.
func idleSwapGPU(t *testing.T, uuid, layout string, swap device.SwapRule) api.Device {
	t.Helper()
	gpu := device.Device{UUID: uuid, Vendor: "nvidia", Model: "H100", MemoryBytes: 80 << 30}
	sharing, err := device.Rule{Shares: 10, Reserved: 1, Layout: layout, Swap: &swap}.Cut(gpu)
	if err != nil {
		t.Fatal(err)
	}
	return api.Device{
		Offer: device.Offer{Device: gpu, Sharing: sharing, TFLOPS: 989, Healthy: true}, FreeShares: sharing.Shares,
		SwapUse: &api.DeviceSwap{FreeShares: sharing.Swap.Offered, MaxShares: sharing.Swap.Shares},
	}
}

func TestASwapRegionIsAGroupOfItsOwn(t *testing.T) {
	gpu := idleSwapGPU(t, firstUUID, "", device.SwapRule{Shares: 6, Factor: 1.5})
	var got []string
	ids := map[string]bool{}
	for _, group := range inventory([]api.Device{gpu}, nil).Groups {
		text := fmt.Sprint(group.Vendor, "/", group.Type, "/", group.Name)
		for _, key := range []string{
			nomadkeys.Shares, nomadkeys.TotalShares, nomadkeys.ShareMemory, nomadkeys.SwapShares, nomadkeys.MaxShares,
			nomadkeys.GuaranteedShares, nomadkeys.SwapFactor, nomadkeys.UnswappableMemory,
		} {
			if attribute, ok := group.Attributes[key]; ok {
				text += fmt.Sprintf(" %s=%g", key, float64(attribute.GetInteger())+attribute.GetReal())
			}
		}
		for _, instance := range group.Instances {
			ids[instance.Id] = true
		}
		got = append(got, text)
	}
	want := []string{
		"nvidia/share/" + firstUUID + " shares=3 total_shares=10 share_memory=8192 swap_shares=6",
		"nvidia/swap/" + firstUUID + " shares=9 total_shares=10 share_memory=8192 max_shares=6 guaranteed_shares=3 " +
			"swap_factor=1.5 unswappable_memory=1280",
	}
	if !slices.Equal(got, want) || len(ids) != 12 {
		t.Errorf("got %q with %d different IDs, want %q with 12", got, len(ids), want)
	}
}

func TestSwappableSharesThatCannotBeGrantedAreUnhealthy(t *testing.T) {
	all := device.SwapRule{Shares: 9, Factor: 2}
	devices := []api.Device{
		idleSwapGPU(t, firstUUID, device.LayoutPooled, all), idleSwapGPU(t, secondUUID, device.LayoutPooled, all),
	}
	pool := devices[0].SwapOffer().Pool
	expect := func(want string) {
		t.Helper()
		if got := describe(inventory(devices, withhold(devices, nil))); got != pool+" "+want {
			t.Errorf("got %q, want %q", got, pool+" "+want)
		}
	}
	expect("36")

	// A grant as large as the first region leaves it no room for another's unswappable memory.
	held := devices[1].SwapOffer().ShareIDs()[9:]
	devices[0].SwapUse = &api.DeviceSwap{NomadShareIDs: held}
	expect("27 " + nomadkeys.ProblemRegionFull)
	if withheld := withhold(devices, nil); slices.ContainsFunc(held, func(id string) bool { return withheld[id] }) {
		t.Error("a share that Nomad holds is unhealthy")
	}

	devices[1].Cordoned = true
	expect("9 device 0 is cordoned")
	hypervisorClient{ignored: device.UUIDs{firstUUID, secondUUID}}.hideIgnored(devices)
	if groups := inventory(devices, nil).Groups; len(groups) > 0 {
		t.Errorf("ignored GPUs have the groups %v", groups)
	}
}
