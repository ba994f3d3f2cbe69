package simulate_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/internal/cli/simulate"
)

// openb reads a trace of the directory that PRORATA_BENCH_OPENB names.
func openb(b *testing.B, trace string) *simulate.Experiment {
	dir := os.Getenv("PRORATA_BENCH_OPENB")
	if dir == "" {
		b.Skip("give the directory of the openb lists, as in: make bench OPENB=PATH")
	}
	nodes, err := simulate.ReadNodes(filepath.Join(dir, "openb_node_list_gpu_node.csv"), nil)
	must(b, err)
	jobs, err := simulate.ReadJobs(filepath.Join(dir, "openb_pod_list_"+trace+".csv"), nil)
	must(b, err)
	return &simulate.Experiment{Nodes: nodes, Jobs: jobs, Load: 130}
}

// published has the percentage allocated at 100% and 130% of arrived demand, as means over ten seeds of the result
// files of FGD's authors. goal is the target for the default strategy at 100%.
var published = []struct {
	trace        string
	fgd, bestFit [2]float64
	goal         float64
}{
	{"default", [2]float64{95.23, 95.39}, [2]float64{92.86, 93.08}, 95.7},
	{"gpushare60", [2]float64{91.25, 91.40}, [2]float64{89.06, 89.36}, 0},
	{"multigpu40", [2]float64{96.91, 96.99}, [2]float64{95.10, 95.23}, 0},
	{"gpuspec33", [2]float64{87.84, 94.55}, [2]float64{80.39, 93.09}, 94.2},
}

// compareStrategies prints the table, and returns the results of the default, FGD and the rest.
func compareStrategies(b *testing.B, e *simulate.Experiment) (ours, fgd simulate.Result, simple []simulate.Result) {
	seeds := 10
	if e.Mode == simulate.Churn {
		seeds = 3 // each is five times as long
	}
	c := compare(b, e, plan(b, seeds, "default", "fgd", "best-fit", "first-fit"))
	must(b, c.WriteTable(os.Stdout, false))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(c.Results[0].Allocated.Mean, "%allocated")
	return c.Results[0], c.Results[1], c.Results[2:]
}

func BenchmarkOpenbFill(b *testing.B) {
	for _, want := range published {
		b.Run(want.trace, func(b *testing.B) {
			ours, fgd, simple := compareStrategies(b, openb(b, want.trace))
			for i, load := range []int{100, 130} {
				if math.Abs(fgd.Curve[load]-want.fgd[i]) > 0.2 ||
					math.Abs(simple[0].Curve[load]-want.bestFit[i]) > 0.2 {
					b.Errorf("at %d%% the baselines are not within 0.2 of the published %.2f and %.2f",
						load, want.fgd[i], want.bestFit[i])
				}
				if minimum := max(want.fgd[i], want.goal); ours.Curve[load] < minimum {
					b.Errorf("at %d%% the default is below %.2f", load, minimum)
				}
			}
			if *ours.MultiGPUPlaced < *fgd.MultiGPUPlaced-3 {
				b.Error("the default places multi-GPU jobs over 3 points less often than FGD")
			}
		})
	}
}

func BenchmarkOpenbChurn(b *testing.B) {
	for _, want := range published {
		b.Run(want.trace, func(b *testing.B) {
			e := openb(b, want.trace)
			e.Mode, e.Load = simulate.Churn, 100
			ours, _, simple := compareStrategies(b, e)
			for _, other := range simple {
				if ours.Allocated.Mean <= other.Allocated.Mean {
					b.Errorf("the default does not beat %s", other.Strategy)
				}
			}
		})
	}
}

func BenchmarkSynthetic(b *testing.B) {
	for _, mix := range syntheticMixes {
		for _, mode := range []simulate.Mode{simulate.Fill, simulate.Churn} {
			b.Run(fmt.Sprint(mix, "/churn=", mode == simulate.Churn), func(b *testing.B) {
				e := synthetic(mix, 100)
				e.Mode, e.Load = mode, 100
				compareStrategies(b, e)
			})
		}
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkDecisions takes the CPU time of whole fills, with learning and garbage collection, on the
// openb cluster and on ten copies of it.
func BenchmarkDecisions(b *testing.B) {
	for _, trace := range []string{"default", "gpuspec33"} {
		b.Run(trace, func(b *testing.B) {
			each := func(e *simulate.Experiment, seeds int) float64 {
				start := cpuTime(b)
				decisions := 0
				for seed := range int64(seeds) {
					run, err := e.Run(b.Context(), simulate.Strategies()[0], 42+seed, func(float64) {})
					must(b, err)
					decisions += len(run.Outcomes)
				}
				return (cpuTime(b) - start).Seconds() / float64(decisions)
			}
			small := openb(b, trace)
			large := openb(b, trace)
			large.Nodes = slices.Repeat(large.Nodes, 10)
			for i := range large.Nodes {
				large.Nodes[i].Name = fmt.Sprint(i)
			}
			before := each(small, 5)
			atTenfold := each(large, 1)
			atOne := (before + each(small, 5)) / 2
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1/atOne, "decisions/s")
			b.ReportMetric(atTenfold/atOne, "x-time-at-10x-nodes")
			if 1/atOne < 20_000 || atTenfold > 10*atOne {
				b.Errorf("a decision takes %.0f µs, and %.0f µs at ten times the size", atOne*1e6, atTenfold*1e6)
			}
		})
	}
}
