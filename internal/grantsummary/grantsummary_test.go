package grantsummary

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// story returns the history of a grant with 20 shares of 100 bytes on each device, and a peak of 500 bytes.
func story(id string, devices int) api.Story {
	s := api.Story{ID: id, Tenant: api.Tenant{Namespace: "secret", Job: "secret", Task: "secret"}}
	for range devices {
		s.Devices = append(s.Devices, api.StoryDevice{
			Terms: api.Terms{Shares: 20, DeviceShares: 100, ShareBytes: 100, CostPerHour: 5},
			Use:   api.Use{PeakMemoryBytes: 500}, Cost: 3, ShareHours: 60,
		})
	}
	return s
}

func TestAllJoinsGrantsWithTheirHistories(t *testing.T) {
	holding := func(memory uint64, compute float64) api.Holding {
		return api.Holding{MemoryUsedBytes: memory, ComputeUsedPercent: &compute, Refusals: 1}
	}
	ended := story("ended", 1)
	ended.Ended = time.Unix(1, 0)
	all := slices.Collect(All(api.Status{Grants: []api.Grant{
		{ID: "pair", Devices: []api.Holding{holding(700, 10), holding(300, 30)}},
		{ID: "new", Devices: []api.Holding{{}}},
	}}, []api.Story{ended, story("pair", 2), story("started after the status", 1)}))
	if len(all) != 3 || all[1].Grant != "new" || all[2].Grant != "ended" {
		t.Fatalf("got %+v", all)
	}
	pair := all[0]
	got := fmt.Sprint(*pair.MemoryUsedBytes, *pair.PeakMemoryBytes, *pair.ComputeUsedPercent, pair.OOMErrors,
		*pair.Cost, *pair.CostPerHour, *pair.ShareHours)
	if want := "700 700 20 2 6 2 120"; got != want {
		t.Errorf("a grant on two devices has %s, want %s", got, want)
	}
	if all[1].ComputeUsedPercent != nil || all[1].Cost != nil || all[2].MemoryUsedBytes != nil {
		t.Errorf("unknown values are set in %+v", all[1:])
	}
	if data, err := json.Marshal(all); err != nil || strings.Contains(string(data), "secret") {
		t.Errorf("the summaries name a job: %s (%v)", data, err)
	}
}

func TestAnErrorCountsUntilTheGrantIsMadeLarger(t *testing.T) {
	for name, test := range map[string]struct {
		events []api.Event
		want   int
	}{
		"at this size":          {[]api.Event{{Count: 1, Shares: 20}}, 24},
		"at a larger size":      {[]api.Event{{Count: 1, Shares: 50}}, 24},
		"at a smaller size":     {[]api.Event{{Count: 1, Shares: 5}}, 6},
		"from an older release": {nil, 24},
	} {
		s := story("grant", 1)
		s.Devices[0].Refusals, s.Events = 1, test.events
		if got := ofStory(s).RecommendedShares; got != test.want {
			t.Errorf("after an out-of-memory error %s, it recommends %d shares, want %d", name, got, test.want)
		}
	}
}
