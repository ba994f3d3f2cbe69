package operator

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

var testGroup = cluster.GroupID{Vendor: "nvidia", Type: "share", Name: "GPU-0"}

func siteWith(allocations ...*cluster.Allocation) *cluster.Site {
	group := &cluster.Group{GroupID: testGroup, Card: cluster.Card{Shares: 100, ShareMiB: 1}, Cards: 1}
	return cluster.NewSite(&cluster.Node{
		ID: "node", Up: true, Open: true, Groups: []*cluster.Group{group},
		Capacity: cluster.Room{CPU: minCPU, MemoryMB: minMemoryMB, Instances: []int{100}},
	}, allocations)
}

func statsWith(sampled time.Time, entry string, values map[string]*nomad.StatValue) nodeStats {
	return parseStats([]*nomad.DeviceGroupStats{{
		Vendor: testGroup.Vendor, Type: testGroup.Type, Name: testGroup.Name,
		InstanceStats: map[string]*nomad.DeviceStats{
			entry: {Timestamp: sampled, Stats: &nomad.StatObject{Attributes: values}},
		},
	}}, time.Now())
}

func TestATenantKeepsItsRowFromPlacementUntilAfterItsEnd(t *testing.T) {
	allocation := &cluster.Allocation{
		ID: "allocation", Job: jobspec.Key{Namespace: "team", ID: "job"},
		Instances: map[cluster.GroupID][]string{testGroup: {"s2", "s1"}},
	}
	// The hypervisor has no access to Nomad's API, so its summaries lack the allocation.
	summary := func(s grantsummary.Summary) map[string]*nomad.StatValue {
		s.Grant, s.ShareID, s.MemoryUsedBytes = "grant", "s1", new(uint64(1))
		data, _ := json.Marshal(s)
		return map[string]*nomad.StatValue{nomadkeys.StatSummary: {StringVal: new(string(data))}}
	}
	now := time.Now()
	active, ended := summary(grantsummary.Summary{}), summary(grantsummary.Summary{Ended: now})
	predecessor := summary(grantsummary.Summary{Allocation: "another"})
	garbage := map[string]*nomad.StatValue{nomadkeys.StatSummary: {StringVal: new("{")}, "nil": nil}
	running, empty := siteWith(allocation), siteWith()

	var cache statsCache
	ids := map[string]bool{}
	for _, step := range []struct {
		name                string
		site                *cluster.Site
		stats               nodeStats
		wantUsage, wantOver bool
	}{
		{"before any stats", running, nodeStats{}, false, false},
		{"with its predecessor's stats", running, statsWith(now, "s1", predecessor), false, false},
		{"with a damaged summary", running, statsWith(now, "s1", garbage), false, false},
		{"with old stats", running, statsWith(now.Add(-2*maxStatsAge), "s1", active), false, false},
		{"while it runs", running, statsWith(now, "s1", active), true, false},
		{"once its allocation has stopped", empty, statsWith(now, "s1", active), true, true},
		{"when its task alone has ended", running, statsWith(now, nomadkeys.EndedEntry, ended), true, true},
		{"after a purge", empty, statsWith(now, nomadkeys.EndedEntry, ended), true, true},
		{"while the node is not responding", empty, nodeStats{err: errors.New("timeout")}, true, true},
	} {
		cache.record(step.site, step.stats, func(string) *cluster.Allocation { return nil })
		var shown, hidden dashboard.Snapshot
		addNode(&shown, step.site, cache.nodes["node"], func(string) bool { return true })
		addNode(&hidden, step.site, cache.nodes["node"], func(string) bool { return false })
		if len(shown.Rows) != 1 {
			t.Fatalf("%s, the rows are %+v", step.name, shown.Rows)
		}
		row := shown.Rows[0]
		ids[row.ID] = true
		got := fmt.Sprintln(row.Name, row.MemoryUsedBytes != nil, !row.Ended.IsZero(), len(ids))
		if want := fmt.Sprintln("team/job", step.wantUsage, step.wantOver, 1); got != want {
			t.Errorf("%s, the row has %q, want %q", step.name, got, want)
		}
		for _, row := range hidden.Rows {
			if row.Name != otherNamespaces {
				t.Errorf("%s, a token without read-job sees %+v", step.name, row)
			}
		}
	}
}

func TestAnUnhealthyGPUAlsoShowsItsCordon(t *testing.T) {
	stats := statsWith(time.Now(), "device", map[string]*nomad.StatValue{
		nomadkeys.StatModel:   {StringVal: new("H100")},
		nomadkeys.StatProblem: {StringVal: new("XID 79")},
		nomadkeys.StatPhase:   {StringVal: new("cordoned: RMA")},
	})
	var snapshot dashboard.Snapshot
	addNode(&snapshot, siteWith(), stats, nil)
	expectText(t, snapshot.Devices[0].Problem, "unhealthy: XID 79; cordoned: RMA")
}
