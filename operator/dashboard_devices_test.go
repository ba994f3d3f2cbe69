package operator

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

type statValues = map[string]*nomad.StatValue

// testNode has one device group, and at most one job, which holds the instance "a".
type testNode struct {
	attributes map[string]*nomad.Attribute
	// instances has the problem of each instance, which is empty for a healthy one.
	instances             map[string]string
	stats                 map[string]statValues
	busy, closed, private bool
}

// describe gives a line for each of the node's devices and rows.
func (n testNode) describe() string {
	devices := &nomad.NodeDeviceResource{
		Vendor: testGroup.Vendor, Type: testGroup.Type, Name: testGroup.Name, Attributes: n.attributes,
	}
	for _, id := range []string{"a", "b", "c", "d"}[:len(n.instances)] {
		devices.Instances = append(devices.Instances,
			&nomad.NodeDevice{ID: id, Healthy: n.instances[id] == "", HealthDescription: n.instances[id]})
	}
	node := cluster.NewNode(&nomad.Node{
		ID: "node", NodeResources: &nomad.NodeResources{Devices: []*nomad.NodeDeviceResource{devices}},
	})
	node.Up, node.Open, node.Capacity.CPU, node.Capacity.MemoryMB = true, !n.closed, minCPU, minMemoryMB
	var allocations []*cluster.Allocation
	if n.busy {
		allocations = append(allocations, &cluster.Allocation{
			Job: jobspec.Key{Namespace: "team", ID: "job"}, Instances: map[cluster.GroupID][]string{testGroup: {"a"}},
		})
	}
	entries := map[string]*nomad.DeviceStats{}
	for key, values := range n.stats {
		entries[key] = &nomad.DeviceStats{Timestamp: time.Now(), Stats: &nomad.StatObject{Attributes: values}}
	}
	stats := parseStats([]*nomad.DeviceGroupStats{{
		Vendor: testGroup.Vendor, Type: testGroup.Type, Name: testGroup.Name, InstanceStats: entries,
	}}, time.Now())

	var s dashboard.Snapshot
	addNode(&s, cluster.NewSite(node, allocations), stats, func(string) bool { return !n.private })
	var lines []string
	for _, d := range s.Devices {
		lines = append(lines, fmt.Sprintf("%s: %d free, %d MiB, %d stranded (%s)",
			d.Label, d.Free, d.FreeMemoryBytes>>20, d.Stranded, d.Problem))
	}
	for _, row := range s.Rows {
		lines = append(lines, fmt.Sprintf("%s: %g on %v", row.Name, row.Shares, row.DeviceIDs))
	}
	return strings.Join(lines, "\n")
}

func jsonValue(value any) *nomad.StatValue {
	data, _ := json.Marshal(value)
	return &nomad.StatValue{StringVal: new(string(data))}
}

// gpuStats returns the entry of a GPU whose shares have 1 MiB each. more has the names and texts of other stats.
func gpuStats(uuid string, index, free int, outside float64, more ...string) statValues {
	values := statValues{nomadkeys.StatCapacity: jsonValue(grantsummary.Capacity{
		UUID: uuid, Index: index, Label: fmt.Sprint("GPU ", index), Shares: 2,
		Free: free, FreeMemoryBytes: uint64(free) << 20, Outside: grantsummary.Sum{Shares: outside},
	})}
	if len(more) > 0 {
		values[more[0]] = &nomad.StatValue{StringVal: &more[1]}
	}
	return values
}

func TestTheDevicesOfEachLayout(t *testing.T) {
	number := func(n int64) *nomad.Attribute { return &nomad.Attribute{IntVal: &n} }
	pool := map[string]*nomad.Attribute{
		nomadkeys.Layout: {StringVal: new("pooled")}, nomadkeys.Devices: number(2),
		nomadkeys.Shares: number(2), nomadkeys.ShareMemory: number(1),
	}
	whole := map[string]*nomad.Attribute{nomadkeys.Layout: {StringVal: new("whole")}, nomadkeys.Memory: number(1)}
	const withheld, down = nomadkeys.ProblemWithheld, "the prorata hypervisor does not answer"
	idle := map[string]string{"a": "", "b": "", "c": "", "d": ""}
	halfFailed := map[string]string{"a": "", "b": "", "c": "device 1: lost", "d": "device 1: lost"}
	grant := statValues{nomadkeys.StatSummary: jsonValue(grantsummary.Summary{
		Grant: "grant", ShareID: "a", Shares: 1, UUIDs: []string{"y"},
	})}
	inUse := map[string]statValues{
		"device 0": gpuStats("x", 0, 1, 1),
		"device 1": gpuStats("y", 1, 1, 0, nomadkeys.StatProblem, "lost"),
		"a":        grant,
	}
	oldEntry := statValues{
		nomadkeys.StatModel: {StringVal: new("H100")}, nomadkeys.StatProblem: {StringVal: new("lost")},
	}

	for name, test := range map[string]struct {
		node testNode
		want string
	}{
		"a pool with a failed GPU": {testNode{attributes: pool, instances: halfFailed, stats: inUse, busy: true}, `
GPU 0: 1 free, 1 MiB, 0 stranded ()
GPU 1: 0 free, 0 MiB, 1 stranded (unhealthy: lost)
team/job: 1 on [node/y]
(outside Nomad): 1 on [node/x]`},
		"an ineligible node, for a token without read-job": {
			testNode{attributes: pool, instances: halfFailed, stats: inUse, busy: true, closed: true, private: true}, `
GPU 0: 0 free, 0 MiB, 1 stranded (the node is draining or ineligible)
GPU 1: 0 free, 0 MiB, 1 stranded (the node is draining or ineligible)
(outside Nomad): 1 on [node/x]
(other namespaces): 1 on [node/y]`,
		},
		"a pool with a cordon, and a job that has no grant yet": {
			testNode{attributes: pool, instances: halfFailed, busy: true, stats: map[string]statValues{
				"device 0": gpuStats("x", 0, 2, 0), "device 1": gpuStats("y", 1, 1, 1, nomadkeys.StatPhase, "cordoned"),
			}}, `
GPU 0: 1 free, 1 MiB, 0 stranded ()
GPU 1: 0 free, 0 MiB, 1 stranded (cordoned)
team/job: 1 on []
(outside Nomad): 1 on [node/y]`,
		},
		"an older plugin's pool with a failed GPU": {
			testNode{attributes: pool, instances: halfFailed, stats: map[string]statValues{"device 1": oldEntry}}, `
pool of 2: 2 free, 2 MiB, 2 stranded (unhealthy: lost (device 1))`,
		},
		"a pool without stats, in use outside Nomad": {
			testNode{attributes: pool, instances: map[string]string{"a": "", "b": "", "c": "", "d": withheld}}, `
pool of 2: 3 free, 3 MiB, 0 stranded ()
(outside Nomad): 1 on [node/GPU-0]`,
		},
		"an idle pool without stats": {testNode{attributes: pool, instances: idle}, `
pool of 2: 4 free, 4 MiB, 0 stranded ()`},
		"whole GPUs without stats": {testNode{attributes: whole, busy: true, instances: map[string]string{
			"a": "XID 79", "b": "", "c": withheld, "d": "cordoned: RMA",
		}}, `
GPU a: 0 free, 0 MiB, 0 stranded (unhealthy: XID 79)
GPU b: 1 free, 1 MiB, 0 stranded ()
GPU c: 0 free, 0 MiB, 0 stranded ()
GPU d: 0 free, 0 MiB, 1 stranded (cordoned: RMA)
team/job: 1 on [node/a]
(outside Nomad): 1 on [node/c]`},
		"whole GPUs with stats, and a job that has no grant yet": {testNode{
			attributes: whole, busy: true, instances: map[string]string{"a": "", "b": ""},
			stats: map[string]statValues{"a": gpuStats("a", 0, 1, 0), "b": gpuStats("b", 1, 1, 0)},
		}, `
GPU 0: 0 free, 0 MiB, 0 stranded ()
GPU 1: 1 free, 1 MiB, 0 stranded ()
team/job: 1 on [node/a]`},
		"a stopped hypervisor": {testNode{attributes: whole, instances: map[string]string{"a": down}}, `
GPU a: 0 free, 0 MiB, 1 stranded (the hypervisor is not responding)`},
	} {
		if got := "\n" + test.node.describe(); got != test.want {
			t.Errorf("%s:%s\nwant:%s", name, got, test.want)
		}
	}
}
