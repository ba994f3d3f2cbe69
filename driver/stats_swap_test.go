package driver

import (
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

func TestSwappableGrantsAreReportedInTheirOwnGroup(t *testing.T) {
	gpu := idleSwapGPU(t, firstUUID, "", device.SwapRule{Shares: 6, Factor: 2})
	gpu.SwapUse.ResidentBytes = 5 << 20
	status := api.Status{Devices: []api.Device{gpu}, Grants: []api.Grant{
		{ID: "ordinary", Nomad: &api.Nomad{ShareIDs: []string{"o1"}}, Devices: []api.Holding{{UUID: firstUUID}}},
		{
			ID: "swappable", Nomad: &api.Nomad{ShareIDs: []string{"s1"}}, Swappable: true,
			Swap:    &api.GrantSwap{State: api.SwapOut},
			Devices: []api.Holding{{UUID: firstUUID, Swap: &api.HoldingSwap{SwappedBytes: 7 << 20}}},
		},
	}}
	ended := api.Story{
		ID: "gone", Ended: time.Unix(1, 0), Swap: api.SwapHistory{SwapIns: 4},
		Devices: []api.StoryDevice{{Terms: api.Terms{UUID: firstUUID, SwapFactor: 2}}},
	}
	all := report(status, time.Now(), ended).Groups
	if len(all) != 2 || all[1].Type != "swap" || len(all[0].Instances) != 2 || all[0].Instances["o1"] == nil {
		t.Fatalf("got %v, want the ordinary grant alone in the first of two groups", all)
	}
	stat := func(key, name string) string { return all[1].Instances[key].GetDetails().GetValues()[name].String() }
	for got, want := range map[string]string{
		stat(deviceKey, statResident):           "value:5}",
		stat(deviceKey, nomadkeys.StatCapacity): `\"shares\":12,\"free\":12`,
		stat("s1", statSwapped):                 "value:7}",
		stat("s1", "Swap state"):                "swapped-out",
		stat(nomadkeys.EndedEntry, "gone"):      `\"swap_ins\":4`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%s is not in %s", want, got)
		}
	}
}
