package operator

import (
	"fmt"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// swapNode has a GPU of four shares of 1 MiB. Two are a swap region that offers four, of which a job holds two. The
// other two are ordinary, or else reserved.
type swapNode struct{ ordinary, stats, private bool }

func (n swapNode) snapshot() (s dashboard.Snapshot) {
	group := func(kind string, ids ...string) *nomad.NodeDeviceResource {
		number := func(n int) *nomad.Attribute { return &nomad.Attribute{IntVal: new(int64(n))} }
		g := &nomad.NodeDeviceResource{Vendor: "nvidia", Type: kind, Name: "GPU-0"}
		g.Attributes = map[string]*nomad.Attribute{
			nomadkeys.Shares: number(len(ids)), nomadkeys.TotalShares: number(4), nomadkeys.ShareMemory: number(1),
		}
		for _, id := range ids {
			g.Instances = append(g.Instances, &nomad.NodeDevice{ID: id, Healthy: true})
		}
		return g
	}
	groups := []*nomad.NodeDeviceResource{group("swap", "a", "b", "c", "d")}
	groups[0].Attributes[nomadkeys.SwapFactor] = &nomad.Attribute{FloatVal: new(2.0)}
	capacity := grantsummary.Capacity{UUID: "GPU-0", Label: "GPU 0", ComputePercent: 37.5}
	capacity.Swap = grantsummary.SwapRegion{
		Shares: 4, Free: 1, SizeBytes: 2 << 20, GrantedBytes: 3 << 20, Measured: true, Thrashing: true,
		Outside: grantsummary.Sum{Tenants: 1, Shares: 0.5, Swap: &grantsummary.Swap{Shares: 1}},
	}
	if n.ordinary {
		groups, capacity.Shares, capacity.Free = append(groups, group("share", "x", "y")), 2, 2
	}
	node := cluster.NewNode(&nomad.Node{ID: "node", Name: "n1", NodeResources: &nomad.NodeResources{Devices: groups}})
	node.Up, node.Open, node.Capacity.CPU, node.Capacity.MemoryMB = true, true, minCPU, minMemoryMB
	site := cluster.NewSite(node, []*cluster.Allocation{{
		Job:       jobspec.Key{Namespace: "team", ID: "job"},
		Instances: map[cluster.GroupID][]string{{Vendor: "nvidia", Type: "swap", Name: "GPU-0"}: {"a", "b"}},
	}})

	entry := func(name string, value any) *nomad.DeviceStats {
		values := statValues{name: jsonValue(value)}
		return &nomad.DeviceStats{Timestamp: time.Now(), Stats: &nomad.StatObject{Attributes: values}}
	}
	var stats []*nomad.DeviceGroupStats
	for _, g := range groups {
		stats = append(stats, &nomad.DeviceGroupStats{
			Vendor: g.Vendor, Type: g.Type, Name: g.Name,
			InstanceStats: map[string]*nomad.DeviceStats{"device": entry(nomadkeys.StatCapacity, capacity)},
		})
	}
	stats[0].InstanceStats["a"] = entry(nomadkeys.StatSummary, grantsummary.Summary{
		Grant: "g", ShareID: "a", UUIDs: []string{"GPU-0"}, Shares: 1,
		Swap: &grantsummary.Swap{Shares: 2, State: api.SwapOut},
	})
	if !n.stats {
		stats = nil
	}
	addNode(&s, site, parseStats(stats, time.Now()), func(string) bool { return !n.private })
	s.AddThrashingNotes()
	return s
}

func TestAGPUAndItsSwapRegionAreOneDevice(t *testing.T) {
	for node, want := range map[swapNode]string{
		{ordinary: true, stats: true}: `
node/GPU-0: 2 of 2 free, 37.5% requested; 1 of 4 swappable free, 3 of 2 MiB granted; 2 tenants
team/job on [node/GPU-0]: 2 charged as 1, "swapped-out"
(outside Nomad) on [node/GPU-0]: 1 charged as 0.5, ""
GPU 0 of node n1 is thrashing`,
		{stats: true, private: true}: `
node/GPU-0: 0 of 0 free, 37.5% requested; 1 of 4 swappable free, 3 of 2 MiB granted; 2 tenants
(other namespaces) on [node/GPU-0]: 2 charged as 1, "swapped-out"
(outside Nomad) on [node/GPU-0]: 1 charged as 0.5, ""
GPU 0 of node n1 is thrashing`,
		{ordinary: true}: `
node/GPU-0: 2 of 2 free, 25% requested; 2 of 4 swappable free, 2 of 2 MiB granted; 1 tenants
team/job on [node/GPU-0]: 2 charged as 1, ""`,
		{}: `
node/GPU-0: 0 of 0 free, 25% requested; 2 of 4 swappable free, 2 of 2 MiB granted; 1 tenants
team/job on [node/GPU-0]: 2 charged as 1, ""`,
	} {
		s, got := node.snapshot(), ""
		for _, d := range s.Devices {
			got += fmt.Sprintf("\n%s: %d of %d free, %g%% requested; ", d.ID, d.Free, d.Shares, d.ComputePercent)
			got += fmt.Sprintf("%d of %d swappable free, %d of %d MiB granted; %d tenants",
				d.Swap.Free, d.Swap.Shares, d.Swap.GrantedBytes>>20, d.Swap.SizeBytes>>20, len(d.Tenants))
		}
		for _, r := range s.Rows {
			got += fmt.Sprintf("\n%s on %v: %g charged as %g, %q",
				r.Name, r.DeviceIDs, r.Swap.Shares, r.Shares, r.Swap.State)
		}
		for _, note := range s.Notes {
			subject, _, _ := strings.Cut(note, ":")
			got += "\n" + subject
		}
		if got != want {
			t.Errorf("%+v: got%s\nwant%s", node, got, want)
		}
	}
}
