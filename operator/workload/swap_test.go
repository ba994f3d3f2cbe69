package workload

import (
	"slices"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// swapNode has one GPU, of whose 100 shares some are a swap region that offers 100.
func swapNode(name, model string, region int) *cluster.Node {
	node := newNode(name, model)
	guaranteed := node.Groups[0]
	guaranteed.TotalShares, guaranteed.GuaranteedShares, guaranteed.SwapShares = 100, 100-region, region
	swap := *guaranteed
	swap.Type, swap.Swappable = "swap", true
	swap.Attributes = map[string]*nomad.Attribute{"max_shares": {IntVal: new(int64(region))}}
	for key, value := range guaranteed.Attributes {
		swap.Attributes[key] = value
	}
	guaranteed.Shares = 100 - region
	node.Groups, node.Capacity.Instances = append(node.Groups, &swap), []int{100 - region, 100}
	return node
}

func isSwappable(job *nomad.Job) {
	job.TaskGroups[0].Tasks[0].Resources.Devices[0].Name = "nvidia/swap"
}

func TestALimitCountsSwappableSharesAtTheirGuaranteedPart(t *testing.T) {
	f := newFixture(t, []*cluster.Node{swapNode("n0", "H100", 25), swapNode("n1", "H100", 25)},
		"namespace: a, limit: 0.25")
	f.expect(f.add("notebooks", service, 8, 20, isSwappable), "g=8x20 cap 5")
}

func TestASubgroupIsSizedForItsOwnKindOfShare(t *testing.T) {
	nodes := []*cluster.Node{swapNode("n0", "H100", 50), swapNode("n1", "A10", 20)}
	for _, c := range []struct {
		swappable bool
		gib       uint64
		want      string
	}{
		{true, 2, "g=1x3, g-a10=1x11"},
		{true, 8, "g=1x11"}, // 41 shares fit the A10's guaranteed part, and not its region
		{false, 8, "g=1x11, g-a10=1x41"},
	} {
		f := newFixture(t, nodes)
		job := f.add("agent", nomad.JobTypeSystem, 1, 1)
		if c.swappable {
			isSwappable(job.Job)
		}
		kinds, size := f.snapshot().Cards, jobspec.Size{MemoryBytes: c.gib << 30}
		own := slices.IndexFunc(kinds, func(kind cluster.Card) bool { return kind.Swappable == c.swappable })
		sizing, _ := planner.SizeOn(kinds[own], kinds, size)
		jobspec.Resize(jobspec.Devices(job.TaskGroups[0].Tasks[0])[0], size, sizing.Count, sizing.Constraints)
		f.expect(job, c.want)
	}
}
