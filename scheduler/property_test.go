package scheduler_test

import (
	"fmt"
	"math"
	"math/bits"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/prorata-gpu/prorata/scheduler"
)

func drawNodes(t *rapid.T) []scheduler.Node {
	var nodes []scheduler.Node
	for i := range rapid.IntRange(1, 5).Draw(t, "nodes") {
		if i > 0 && rapid.Bool().Draw(t, "a twin") {
			twin := nodes[i-1]
			twin.Name, twin.GPUs = fmt.Sprint("n", i), slices.Clone(twin.GPUs)
			for j := range twin.GPUs {
				twin.GPUs[j].UUID, twin.GPUs[j].Node = fmt.Sprint(twin.Name, "/", j), twin.Name
			}
			nodes = append(nodes, twin)
			continue
		}
		host := scheduler.Host{
			CPU:    rapid.Uint64Range(0, 64).Draw(t, "cpu"),
			Memory: rapid.Uint64Range(0, 64).Draw(t, "memory"),
		}
		node := scheduler.Node{Name: fmt.Sprint("n", i), Capacity: host, Available: host}
		hasTopology := rapid.Bool().Draw(t, "wired")
		for j := range rapid.IntRange(0, 6).Draw(t, "gpus") {
			gpu := rapid.SampledFrom([]scheduler.GPU{
				{
					Vendor:   "nvidia",
					Model:    "large",
					Shares:   100,
					Capacity: scheduler.Resource{VRAM: 80<<30 + 7, TFLOPS: 989, Compute: scheduler.WholeCompute},
				},
				{
					Vendor:   "nvidia",
					Model:    "small",
					Shares:   15,
					Capacity: scheduler.Resource{VRAM: 15 << 30, TFLOPS: 65, Compute: 900_000},
				},
				{
					Vendor:   "huawei",
					Model:    "unrated",
					Shares:   7,
					Capacity: scheduler.Resource{VRAM: 21 << 30, Compute: scheduler.WholeCompute},
				},
			}).Draw(t, "kind")
			gpu.UUID = fmt.Sprint(node.Name, "/", j)
			gpu.Index = j
			gpu.Node = node.Name
			gpu.Available = gpu.Capacity
			gpu.Phase = scheduler.PhaseRunning
			if rapid.IntRange(0, 9).Draw(t, "phase") == 9 {
				gpu.Phase = scheduler.PhaseCordoned
			}
			if hasTopology {
				gpu.Links = rapid.Uint64Range(0, 63).Draw(t, "links")
				gpu.NUMANode = new(rapid.IntRange(0, 2).Draw(t, "numa"))
			}
			node.GPUs = append(node.GPUs, gpu)
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func drawRequest(t *rapid.T) scheduler.Request {
	r := scheduler.Request{
		Count: rapid.SampledFrom([]int{1, 1, 1, 0, 2, 3}).Draw(t, "count"),
		Host: scheduler.Host{
			CPU:    rapid.Uint64Range(0, 12).Draw(t, "cpu"),
			Memory: rapid.Uint64Range(0, 12).Draw(t, "memory"),
		},
		Vendor: rapid.SampledFrom([]string{"", "", "nvidia"}).Draw(t, "vendor"),
		Models: rapid.SampledFrom([][]string{nil, nil, {"large"}, {"small", "unrated"}}).Draw(t, "models"),
	}
	r.Size = rapid.SampledFrom([]scheduler.Size{
		scheduler.Fraction(rapid.IntRange(1, 12).Draw(t, "twelfths"), 12),
		scheduler.Shares(rapid.IntRange(1, 100).Draw(t, "shares")),
		scheduler.Exactly(scheduler.Resource{
			VRAM:   rapid.Uint64Range(0, 90<<30).Draw(t, "vram"),
			TFLOPS: float64(rapid.IntRange(0, 400).Draw(t, "tflops")),
		}),
	}).Draw(t, "size")
	if rapid.IntRange(0, 4).Draw(t, "filtered") == 4 {
		r.Filters = r.Filters.With(scheduler.NewIndexFilter(1, 2, 4))
	}
	return r
}

// reversed is a strategy of a user's own.
type reversed struct{}

func (reversed) SelectGPUs(gpus []scheduler.GPU, count int) ([]scheduler.GPU, error) {
	gpus = slices.Clone(gpus)
	slices.Reverse(gpus)
	return gpus[:count], nil
}

func scorers(known []scheduler.Request) []scheduler.Scorer {
	return []scheduler.Scorer{
		scheduler.NewFragmentationAware(), scheduler.NewFGD(known), scheduler.BestFit{}, scheduler.FirstFit{},
		scheduler.NewRandom(1), scheduler.CompactFirst{}, scheduler.LowLoadFirst{}, scheduler.ScorerOf(reversed{}),
	}
}

// oracle tracks the placements independently of the code under test.
type oracle struct {
	nodes []scheduler.Node
	live  []scheduler.Placement
}

// free returns a node as the live placements leave it, and fails if they take more than it has.
func (b oracle) free(t *rapid.T, node scheduler.Node) scheduler.Node {
	node.GPUs = slices.Clone(node.GPUs)
	take := func(from *uint64, amount uint64) {
		if amount > *from {
			t.Fatalf("node %s is overdrawn by %+v", node.Name, b.live)
		}
		*from -= amount
	}
	for _, p := range b.live {
		if p.Node != node.Name {
			continue
		}
		take(&node.Available.CPU, p.Host.CPU)
		take(&node.Available.Memory, p.Host.Memory)
		for _, part := range p.GPUs {
			take(&node.GPUs[part.Index].Available.VRAM, part.VRAM)
			take(&node.GPUs[part.Index].Available.Compute, part.Compute)
		}
	}
	return node
}

func spreadOf(gpus []scheduler.GPU) (spread scheduler.Spread) {
	numa, models := map[int]bool{}, map[string]bool{}
	for i, gpu := range gpus {
		models[gpu.Model] = true
		if gpu.NUMANode != nil {
			numa[*gpu.NUMANode] = true
		}
		for _, other := range gpus[:i] {
			if gpu.Links&(1<<other.Index) == 0 && other.Links&(1<<gpu.Index) == 0 {
				spread.UnlinkedPairs++
			}
		}
	}
	spread.Models, spread.NUMANodes = len(models), max(len(numa), 1)
	return spread
}

// ways tries every set of GPUs, and returns the spread of each that could serve a request, by its
// node and indices.
func (b oracle) ways(t *rapid.T, r scheduler.Request) map[string]scheduler.Spread {
	ways := map[string]scheduler.Spread{}
	for _, node := range b.nodes {
		node = b.free(t, node)
		for set := range uint(1) << len(node.GPUs) {
			gpus := slices.DeleteFunc(slices.Clone(node.GPUs), func(gpu scheduler.GPU) bool {
				need, ok := r.Size(gpu)
				return set>>gpu.Index&1 == 0 || !ok || need.VRAM > gpu.Available.VRAM ||
					need.Compute > gpu.Available.Compute ||
					gpu.Phase != scheduler.PhaseRunning || r.Vendor != "" && r.Vendor != gpu.Vendor ||
					r.Models != nil && !slices.Contains(r.Models, gpu.Model) ||
					r.Filters != nil && !slices.Contains([]int{1, 2, 4}, gpu.Index)
			})
			if bits.OnesCount(set) == r.Count && len(gpus) == r.Count && node.Available.Holds(r.Host) {
				ways[fmt.Sprint(node.Name, " ", set)] = spreadOf(gpus)
			}
		}
	}
	return ways
}

func (b oracle) checkDecision(t *rapid.T, r scheduler.Request, d scheduler.Decision) {
	ways := b.ways(t, r)
	if (d.Placement != nil) != (len(ways) > 0) {
		t.Fatalf("there are %d ways, and the decision is: %s", len(ways), d)
	}
	for i, option := range d.Options {
		var set uint
		for _, part := range option.GPUs {
			set |= 1 << part.Index
		}
		spread, ok := ways[fmt.Sprint(option.Node, " ", set)]
		if !ok || r.Count > 1 && spread != option.Spread || math.IsNaN(option.Cost) || math.IsInf(option.Cost, 0) {
			t.Fatalf("option %+v is not one of %v", option, ways)
		}
		if i > 0 && option.Spread == d.Options[i-1].Spread && option.Cost < d.Options[i-1].Cost {
			t.Fatalf("the options are out of order: %+v", d.Options)
		}
	}
	for way, spread := range ways {
		best := d.Options[0].Spread
		order := slices.Compare(
			[]int{spread.Models, spread.UnlinkedPairs, spread.NUMANodes},
			[]int{best.Models, best.UnlinkedPairs, best.NUMANodes})
		if r.Count > 1 && order < 0 {
			t.Fatalf("%s is better connected than %+v", way, d.Options[0])
		}
	}
	for i := 1; i < len(d.Steps); i++ {
		if d.Steps[i].Left+len(d.Steps[i].Removed) != d.Steps[i-1].Left {
			t.Fatalf("the steps do not add up: %+v", d.Steps)
		}
	}
}

// With every scorer, nothing is overcommitted, a request that fits is placed on the best-connected GPUs, and Pick
// agrees with Decide.
func TestPlacementsAreSoundCompleteAndRepeatable(t *testing.T) {
	for i, scorer := range scorers(nil) {
		t.Run(scorer.String(), rapid.MakeCheck(func(t *rapid.T) {
			b := oracle{nodes: drawNodes(t)}
			requests := rapid.SliceOfN(rapid.Custom(drawRequest), 5, 30).Draw(t, "requests")
			given := fmt.Sprintf("%v", b.nodes)
			cluster, err := scheduler.NewCluster(b.nodes, scorers(requests)[i])
			must(t, err)
			twin, err := scheduler.NewCluster(b.nodes, scorers(requests)[i])
			must(t, err)
			for _, r := range requests {
				cluster.Observe(r)
				twin.Observe(r)
				decision, err := cluster.Decide(t.Context(), r)
				must(t, err)
				b.checkDecision(t, r, decision)
				picked, err := twin.Pick(t.Context(), r)
				must(t, err)
				if !reflect.DeepEqual(picked, decision.Placement) {
					t.Fatalf("Pick gave %+v, and Decide %+v", picked, decision.Placement)
				}
				if picked != nil {
					must(t, cluster.Commit(*picked), twin.Commit(*picked))
					b.live = append(b.live, *picked)
				}
				if index := rapid.IntRange(0, 40).Draw(t, "leaver"); index < len(b.live) && index%2 == 1 {
					must(t, cluster.Release(b.live[index]), twin.Release(b.live[index]))
					b.live = slices.Delete(b.live, index, index+1)
				}
			}
			for i, node := range cluster.Nodes() {
				want := b.free(t, b.nodes[i])
				sameGPUs := slices.EqualFunc(node.GPUs, want.GPUs, func(a, b scheduler.GPU) bool {
					return a.Available.VRAM == b.Available.VRAM && a.Available.Compute == b.Available.Compute
				})
				if node.Available != want.Available || !sameGPUs {
					t.Fatalf("the cluster has %+v, want %+v", node, want)
				}
			}
			if fmt.Sprintf("%v", b.nodes) != given {
				t.Fatal("the caller's nodes were changed")
			}
		}))
	}
}

func TestFiltersKeepOrderAndLeaveTheirInputAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var gpus []scheduler.GPU
		for _, node := range drawNodes(t) {
			gpus = append(gpus, node.GPUs...)
		}
		filters := rapid.SliceOfN(rapid.SampledFrom([]scheduler.GPUFilter{
			scheduler.NewPhaseFilter(scheduler.PhaseRunning),
			scheduler.NewResourceFilter(scheduler.Resource{VRAM: 16 << 30, TFLOPS: 1}),
			scheduler.NewModelFilter("large", "unrated"), scheduler.NewVendorFilter("nvidia"),
			scheduler.NewIndexFilter(0, 2, 3),
			scheduler.NewUseFilter("n0/1", "n1/0"), scheduler.NewNoUseFilter("n0/0"), scheduler.NewNodeFilter("n1"),
			scheduler.NewSameNodeFilter(2),
		}), 1, 3).Draw(t, "filters")
		before := slices.Clone(gpus)
		left, steps, err := scheduler.NewFilterRegistry().With(filters...).Explain(t.Context(), gpus)
		must(t, err)
		want := slices.Clone(gpus)
		for _, step := range steps {
			want = slices.DeleteFunc(want, func(gpu scheduler.GPU) bool {
				return slices.Contains(step.Removed, gpu.UUID)
			})
		}
		if !slices.Equal(left, want) {
			t.Fatalf("%s are left after %+v", names(left), steps)
		}
		clear(left)
		if len(gpus) > 0 && !slices.Equal(gpus, before) {
			t.Fatal("the input was changed, or shares memory with the result")
		}
	})
}

// In a cluster the two strategies follow the rule that they have for a list.
func TestStrategiesAgreeWithTheirScorers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		strategy := rapid.SampledFrom([]scheduler.Strategy{
			scheduler.CompactFirst{}, scheduler.LowLoadFirst{}, reversed{},
		}).Draw(t, "strategy")
		node := server("a", "A100", rapid.IntRange(1, 8).Draw(t, "gpus"))
		for i := range node.GPUs {
			node.GPUs[i].Available = scheduler.Resource{
				VRAM:    79<<30 + rapid.Uint64Range(0, 2).Draw(t, "bytes"),
				Compute: rapid.Uint64Range(1, 9000).Draw(t, "compute"),
			}
		}
		cluster, err := scheduler.NewCluster([]scheduler.Node{node}, scheduler.ScorerOf(strategy))
		must(t, err)
		want, err := strategy.SelectGPUs(cluster.Nodes()[0].GPUs, 1)
		must(t, err)
		got, err := cluster.Pick(t.Context(), scheduler.Request{
			Count: 1,
			Size:  scheduler.Exactly(scheduler.Resource{VRAM: 1}),
		})
		must(t, err)
		if got.GPUs[0].UUID != want[0].UUID {
			t.Fatalf("the cluster took %s, and the strategy %s", got.GPUs[0].UUID, want[0].UUID)
		}
	})
}
