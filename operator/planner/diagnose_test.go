package planner

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// partlyFull has an H100 with 9 shares free on a1, and a T4 with 60 free on b1. Half of each host is free.
func partlyFull() *cluster.Snapshot {
	snapshot := idle(node("a1", h100), node("b1", t4))
	snapshot.Sites[0].Free = cluster.Room{CPU: 5000, MemoryMB: 5000, Instances: []int{9}}
	snapshot.Sites[1].Free = cluster.Room{CPU: 5000, MemoryMB: 5000, Instances: []int{60}}
	return snapshot
}

func TestDiagnoseNamesTheFirstObstacle(t *testing.T) {
	type (
		ask   = jobspec.Ask
		sites = []*cluster.Site
	)
	for _, c := range []struct {
		counts []int
		size   jobspec.Size
		edit   func(*ask, sites)
		want   string
		node   string
		busy   bool
	}{
		{counts: []int{60}},
		{counts: []int{1}, size: jobspec.Size{MemoryBytes: 8 << 30}},
		{counts: []int{61}, want: "needs 61 shares; the largest gap is 60 shares (8.78 GiB)", node: "b1", busy: true},
		{
			counts: []int{1}, size: jobspec.Size{MemoryBytes: 12 << 30},
			want: "needs 12 GiB; the largest gap is 8.78 GiB", node: "b1", busy: true,
		},
		{
			counts: []int{1}, size: jobspec.Size{TFLOPS: 100},
			want: "needs 100 TFLOPS; the largest gap is 89 TFLOPS", node: "a1", busy: true,
		},
		{counts: []int{1}, size: jobspec.Size{MemoryBytes: 100 << 30}, want: "largest available device has 79.1 GiB"},
		{counts: []int{40, 40}, want: "each fit somewhere, but no node has room for all", busy: true},
		{edit: func(a *ask, _ sites) { a.Pool = "gpu" }, want: `no node is in node pool "gpu"`},
		{edit: func(a *ask, _ sites) { a.Drivers = []string{"docker"} }, want: `a healthy task driver "docker"`},
		{edit: func(a *ask, _ sites) { a.HostVolumes = []string{"models"} }, want: `the host volume "models"`},
		{edit: func(a *ask, _ sites) { a.Blocks[0].Name = "nvidia/gpu" }, want: `requests device "nvidia/gpu"`},
		{edit: func(a *ask, _ sites) { a.MemoryMB = 10_001 }, want: "more than any node that it allows has"},
		{edit: func(a *ask, _ sites) { a.MemoryMB = 5001 }, want: "with room is 5000 MiB", node: "a1", busy: true},
		{edit: func(a *ask, _ sites) { a.CPU = 5001 }, want: "with room is 5000 MHz", node: "a1", busy: true},
		{
			edit: func(a *ask, _ sites) {
				a.Constraints = []nomad.Constraint{{LTarget: "${meta.rack}", Operand: "=", RTarget: "c"}}
			},
			want: `no node meets the constraint "${meta.rack} = c"`,
		},
		{edit: func(_ *ask, s sites) { s[0].Open, s[1].Open = false, false }, want: "down, draining or ineligible"},
		{
			edit: func(_ *ask, s sites) { s[0].Free.Instances[0], s[1].Free.Instances[0] = 0, 0 },
			want: "every device that it can use is full", busy: true,
		},
	} {
		if c.counts == nil {
			c.counts = []int{1}
		}
		snapshot, asked := partlyFull(), askFor(c.counts...)
		if c.edit != nil {
			c.edit(&asked, snapshot.Sites)
		}
		got := Diagnose(snapshot, asked, []jobspec.Size{c.size, {}})
		if !strings.Contains(got.Reason, c.want) || got.Node != c.node || got.Busy != c.busy ||
			(got.Reason == "") != (c.want == "") || (got.Help == "") != (c.want == "") {
			t.Errorf("got %+v, want %q on %q, busy: %t", got, c.want, c.node, c.busy)
		}
	}
}

func TestMemorySpreadIsOnlyForAPartOfDifferentModels(t *testing.T) {
	mixed := partlyFull()
	for _, c := range []struct {
		snapshot *cluster.Snapshot
		count    int
		want     string
	}{
		{mixed, 30, "23.73 GiB on H100 but 4.39 GiB on T4"},
		{mixed, 100, ""},
		{idle(node("a1", h100), node("a2", h100)), 30, ""},
	} {
		asked := askFor(c.count)
		if got := MemorySpread(c.snapshot, asked, asked.Blocks[0]); got != c.want {
			t.Errorf("%d shares: got %q, want %q", c.count, got, c.want)
		}
	}
}
