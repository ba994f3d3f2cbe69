package planner

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/scheduler"
)

type attributes map[string]any

var (
	h100   = attributes{"shares": 100, "share_memory": 810, "tflops": 989.0, "model": "H100"}
	t4     = attributes{"shares": 100, "share_memory": 150, "tflops": 65.0, "model": "T4"}
	pool   = attributes{"shares": 100, "share_memory": 810, "layout": "pooled", "devices": 4}
	npu310 = attributes{
		"shares":              7,
		"share_memory":        3075,
		"share_counts":        "1,2,4,7",
		"share_counts_memory": "2690,5381,10762,21525",
	}
)

// node returns a node in the rack that its name starts with.
func node(name string, gpus ...attributes) *cluster.Node {
	resources := &nomad.NodeResources{
		Cpu:    nomad.NodeCpuResources{CpuShares: 10000},
		Memory: nomad.NodeMemoryResources{MemoryMB: 10000},
	}
	for index, gpu := range gpus {
		group := &nomad.NodeDeviceResource{Vendor: "any", Type: "share", Name: fmt.Sprint(name, "/", index)}
		group.Attributes = map[string]*nomad.Attribute{"index": {IntVal: new(int64(index))}}
		for key, value := range gpu {
			switch value := value.(type) {
			case int:
				group.Attributes[key] = &nomad.Attribute{
					IntVal: new(int64(value)),
					Unit:   map[string]string{"share_memory": "MiB"}[key],
				}
			case float64:
				group.Attributes[key] = &nomad.Attribute{FloatVal: &value}
			case string:
				group.Attributes[key] = &nomad.Attribute{StringVal: &value}
			}
		}
		devices, _ := gpu["devices"].(int)
		for id := range gpu["shares"].(int) * max(devices, 1) {
			group.Instances = append(group.Instances, &nomad.NodeDevice{ID: fmt.Sprint(id), Healthy: true})
		}
		resources.Devices = append(resources.Devices, group)
	}
	return cluster.NewNode(&nomad.Node{
		ID:                    name,
		Name:                  name,
		NodePool:              "default",
		Status:                "ready",
		SchedulingEligibility: "eligible",
		NodeResources:         resources,
		Meta:                  map[string]string{"rack": name[:1]},
	})
}

func idle(nodes ...*cluster.Node) *cluster.Snapshot {
	var sites []*cluster.Site
	for _, node := range nodes {
		sites = append(sites, cluster.NewSite(node, nil))
	}
	return cluster.NewSnapshot(sites, nil)
}

func askFor(counts ...int) jobspec.Ask {
	ask := jobspec.Ask{Group: "g", Pool: "default", CPU: 100, MemoryMB: 100}
	for _, count := range counts {
		ask.Blocks = append(ask.Blocks, jobspec.Block{Task: "t", Name: "share", Count: count})
	}
	return ask
}

func taken(gpu string, count int) Seat {
	name, _, _ := strings.Cut(gpu, "/")
	return Seat{
		Node:  name,
		Parts: []Part{{Group: cluster.GroupID{Vendor: "any", Type: "share", Name: gpu}, Count: count}},
	}
}

func TestSteering(t *testing.T) {
	ringed := func(ring int) attributes { return attributes{"shares": 1, "share_memory": 1000, "ring": ring} }
	two := idle(node("a0", h100, h100), node("a1", h100, h100))
	distinct := askFor(10)
	distinct.DistinctHosts = true
	for name, c := range map[string]struct {
		snapshot *cluster.Snapshot
		assumed  []Seat
		ask      jobspec.Ask
		count    int
		want     string
	}{
		"a gap is filled":              {two, []Seat{taken("a1/1", 70)}, askFor(30), 1, "a1/1"},
		"and not overfilled":           {two, []Seat{taken("a1/1", 70)}, askFor(100), 4, "a0/0 a0/1 a1/0"},
		"small blocks may share a GPU": {idle(node("a0", h100)), nil, askFor(30, 30), 2, "a0/0 a0/0"},
		"unlike blocks both need room": {two, []Seat{taken("a0/1", 70)}, askFor(40, 100), 2, "a1/0 a1/1"},
		"distinct hosts":               {two, nil, distinct, 3, "a0/0 a1/0"},
		"a pool serves several GPUs": {
			idle(node("a0", h100), node("a1", pool)), nil, askFor(200), 3, "a1/0 a1/0",
		},
		"chips that work together, in ring": {
			idle(node("a0", ringed(0), ringed(0), ringed(1), ringed(1))), []Seat{taken("a0/0", 1)}, askFor(1, 1), 1,
			"a0/2 a0/3",
		},
	} {
		steering := New(scheduler.NewFragmentationAware()).Steer(Situation{c.snapshot, c.assumed}, c.ask, c.count, nil,
			nil)
		if got := strings.Join(slices.Sorted(slices.Values(Cards(steering.Seats, "t"))), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestALargeClusterGetsItsBestSeatAndSpares(t *testing.T) {
	var nodes []*cluster.Node
	for i := range 400 {
		nodes = append(nodes, node(fmt.Sprintf("n%03d", i), h100))
	}
	at := Situation{idle(nodes...), []Seat{taken("n333/0", 70)}}
	steering := New(scheduler.NewFragmentationAware()).Steer(at, askFor(30), 1, nil, nil)
	if got := fmt.Sprint(Nodes(steering.Seats), len(steering.Spares)); got != "[n333] 19" {
		t.Error(got)
	}
}

func TestSizes(t *testing.T) {
	const GiB = 1 << 30
	mixed := idle(node("a0", h100), node("a1", t4, t4, t4, t4, t4, t4, t4, t4), node("a2", npu310))
	npu, npuPool := idle(node("a0", npu310)), maps.Clone(npu310)
	npuPool["layout"], npuPool["devices"] = "pooled", 2
	for _, c := range []struct {
		snapshot *cluster.Snapshot
		count    int
		size     jobspec.Size
		want     string // the count and the nodes that can then serve it, or a part of the error
	}{
		{mixed, 1, jobspec.Size{MemoryBytes: 4 * GiB}, "28 [a1]"},
		{mixed, 1, jobspec.Size{MemoryBytes: 40 * GiB}, "51 [a0]"},
		{mixed, 1, jobspec.Size{MemoryBytes: 810 * 100 << 20}, "100 [a0]"},
		{mixed, 1, jobspec.Size{TFLOPS: 98.9}, "10 [a0]"},
		{mixed, 1, jobspec.Size{MemoryBytes: GiB, TFLOPS: 100}, "11 [a0]"},
		{mixed, 1, jobspec.Size{MemoryBytes: 80 * GiB}, "no GPU has 80 GiB"},
		{mixed, 3, jobspec.Size{}, "3 [a0 a1]"},
		{mixed, 4, jobspec.Size{}, "4 [a0 a1 a2]"},
		{npu, 3, jobspec.Size{}, "4 [a0]"},
		{npu, 8, jobspec.Size{}, "no device has 8 shares"},
		{npu, 1, jobspec.Size{MemoryBytes: 3000 << 20}, "2 [a0]"},
		{npu, 1, jobspec.Size{TFLOPS: 1}, "are unknown"},
		{idle(node("a0", npuPool)), 14, jobspec.Size{}, "14 [a0]"},
		{idle(node("a0", npuPool)), 8, jobspec.Size{}, "14 [a0]"},
		{idle(node("a0", pool)), 400, jobspec.Size{}, "400 [a0]"},
		{idle(node("a0", pool)), 1, jobspec.Size{MemoryBytes: 100 * GiB}, "no GPU has 100 GiB"},
	} {
		ask := askFor(c.count)
		sizing, err := Size(c.snapshot, ask, ask.Blocks[0], c.size)
		ask.Blocks[0].Count, ask.DistinctHosts = sizing.Count, true
		for _, constraint := range sizing.Constraints {
			ask.Blocks[0].Constraints = append(ask.Blocks[0].Constraints, *constraint)
		}
		got := fmt.Sprint(sizing.Count, Nodes(New(nil).Steer(Situation{Snapshot: c.snapshot}, ask, 3, nil, nil).Seats))
		if err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%d shares or %q: got %s (%v), want %s", c.count, c.size, got, err, c.want)
		}
	}
	if _, err := Size(idle(), askFor(1), askFor(1).Blocks[0], jobspec.Size{}); !errors.Is(err, ErrNoDevice) {
		t.Errorf("an empty cluster gave %v", err)
	}
}

func TestSelectors(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "true",
		"rack":                        "true",
		"rack=a, node.pool != spare":  "true",
		"meta.rack==b":                "false",
		"nvidia.com/gpu.present=true": "false",
		"rack in (a)":                 "is not KEY", "node.colour=red": "unknown node attribute",
	} {
		selects, err := ParseSelector(text)
		got := fmt.Sprint(err)
		if err != nil && !strings.Contains(got, want) || err == nil && fmt.Sprint(selects(node("a0"))) != want {
			t.Errorf("%q: the error is %v, want %s", text, err, want)
		}
	}
}
