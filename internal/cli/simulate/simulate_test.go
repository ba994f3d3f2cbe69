package simulate_test

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/cli/simulate"
	"github.com/prorata-gpu/prorata/scheduler"
)

// The last two mixes are held out: they must not be used to tune the default strategy's weights.
var syntheticMixes = []string{
	"powers-of-two", "any-size", "small-sizes", "bound-to-models", "awkward-sizes", "cpu-heavy",
}

// synthetic returns a cluster of three sorts of node, and jobs that ask for about all of it.
func synthetic(mix string, nodes int) *simulate.Experiment {
	e := &simulate.Experiment{Load: 130}
	random := rand.New(rand.NewPCG(7, 7))
	gpus := 0
	nodeTypes := []struct {
		model string
		gpus  int
		cores uint64
	}{{"H100", 8, 96}, {"H100", 8, 96}, {"L40S", 4, 64}, {"T4", 2, 48}}
	for i := range nodes {
		nodeType := nodeTypes[i%len(nodeTypes)]
		host := scheduler.Host{CPU: nodeType.cores * 1000, Memory: nodeType.cores * 6 << 30}
		e.Nodes = append(e.Nodes, simulate.NewNode(fmt.Sprint("node-", i), host, nodeType.gpus, nodeType.model))
		gpus += nodeType.gpus
	}
	for demand := 0; demand < gpus*1000; {
		job := simulate.Job{Name: fmt.Sprint("job-", len(e.Jobs)), GPUs: 1}
		switch mix {
		case "any-size":
			job.Milli = min(1+random.IntN(1200), 1000)
		case "small-sizes":
			job.Milli = []int{50, 100, 100, 150, 200, 333, 400}[random.IntN(7)]
		case "awkward-sizes":
			job.Milli = []int{180, 270, 340, 340, 420, 510, 510, 620, 730, 1000}[random.IntN(10)]
		case "cpu-heavy":
			job.Milli = []int{200, 300, 500, 600, 1000, 1000}[random.IntN(6)]
		default:
			job.Milli = []int{125, 250, 250, 500, 500, 750, 1000, 1000}[random.IntN(8)]
		}
		if job.Milli == 1000 && random.IntN(4) == 0 {
			job.GPUs = 2 << random.IntN(3)
		}
		if mix == "bound-to-models" && job.GPUs == 1 {
			job.Models = [][]string{nil, nil, nil, nil, nil, {"T4"}, {"L40S", "T4"}, {"H100"}}[random.IntN(8)]
		}
		size := float64(job.GPUs*job.Milli) / 1000
		job.Host = scheduler.Host{
			CPU:    uint64(min(size*(2+18*random.Float64()), 90) * 1000),
			Memory: uint64(min(size*(8+90*random.Float64()), 500)) << 30,
		}
		if mix == "cpu-heavy" && random.IntN(5) == 0 {
			job.GPUs, job.Milli = 0, 0
		}
		e.Jobs = append(e.Jobs, job)
		demand += job.GPUs * job.Milli
	}
	return e
}

func plan(t testing.TB, seeds int, names ...string) simulate.Plan {
	p := simulate.Plan{Seeds: seeds, FirstSeed: 42, Parallel: runtime.GOMAXPROCS(0)}
	for _, name := range names {
		strategy, err := simulate.FindStrategy(name)
		must(t, err)
		p.Strategies = append(p.Strategies, strategy)
	}
	return p
}

func compare(t testing.TB, e *simulate.Experiment, p simulate.Plan) simulate.Comparison {
	t.Helper()
	c, err := e.Compare(t.Context(), p)
	must(t, err)
	return c
}

func TestTheDefaultBeatsTheSimpleStrategies(t *testing.T) {
	for _, mix := range syntheticMixes[:4] {
		for mode, name := range map[simulate.Mode]string{simulate.Fill: "fill", simulate.Churn: "churn"} {
			t.Run(mix+"/"+name, func(t *testing.T) {
				t.Parallel()
				e := synthetic(mix, 80)
				e.Mode, e.Load = mode, 100
				results := compare(t, e, plan(t, 2, "default", "best-fit", "first-fit")).Results
				for _, other := range results[1:] {
					if results[0].Allocated.Mean <= other.Allocated.Mean {
						t.Errorf("it allocates %.2f%%, and %s %.2f%%",
							results[0].Allocated.Mean, other.Strategy, other.Allocated.Mean)
					}
				}
			})
		}
	}
}

func TestAFillReachesItsLoadFromEitherSide(t *testing.T) {
	for _, load := range []int{50, 130} {
		e := synthetic("small-sizes", 40)
		e.Load = load
		c := compare(t, e, plan(t, 1, "first-fit"))
		last := c.First.Outcomes[len(c.First.Outcomes)-1]
		if last.Arrived > float64(load) || last.Arrived < float64(load)-0.2 {
			t.Errorf("a load of %d%% came to %.2f%%", load, last.Arrived)
		}
		if at40 := c.Results[0].Curve[40]; math.Abs(at40-40) > 0.1 {
			t.Errorf("at 40%% arrived %.2f%% is allocated", at40)
		}
	}
}

func TestChurnHoldsItsLoadWhereNothingIsRefused(t *testing.T) {
	e := synthetic("small-sizes", 40)
	e.Mode, e.Load = simulate.Churn, 50
	r := compare(t, e, plan(t, 3, "first-fit")).Results[0]
	if math.Abs(r.Allocated.Mean-50) > 2 || *r.JobsPlaced != 100 {
		t.Errorf("%.2f%% is allocated, and %.2f%% of jobs placed", r.Allocated.Mean, *r.JobsPlaced)
	}
}

func TestResultsDependOnTheSeedAlone(t *testing.T) {
	results := func(parallel int, seed int64, change func(*simulate.Experiment)) []simulate.Result {
		e := synthetic("any-size", 12)
		p := plan(t, 3, "default", "fgd", "random")
		var done float64
		p.Parallel = parallel
		p.FirstSeed = seed
		p.Progress = func(part float64) { done = part }
		change(e)
		results := compare(t, e, p).Results
		for i := range results {
			results[i].DecisionsPerSecond = 0
		}
		if math.Abs(done-1) > 1e-9 {
			t.Errorf("progress ended at %g", done)
		}
		return results
	}
	first := results(1, 1, func(*simulate.Experiment) {})
	if !reflect.DeepEqual(first, results(4, 1, func(e *simulate.Experiment) { slices.Reverse(e.Nodes) })) {
		t.Error("the same seeds gave other results")
	}
	if reflect.DeepEqual(first, results(1, 4, func(*simulate.Experiment) {})) {
		t.Error("other seeds gave the same results")
	}
}

func TestThePlotHasEachCurveInsideItsChart(t *testing.T) {
	for _, mode := range []simulate.Mode{simulate.Fill, simulate.InOrder, simulate.Churn} {
		e := synthetic("any-size", 12)
		e.Mode = mode
		var text bytes.Buffer
		must(t, compare(t, e, plan(t, 1, "default", "low-load-first")).WritePlot(&text))
		var svg struct {
			Lines []struct {
				Points string `xml:"points,attr"`
			} `xml:"polyline"`
		}
		must(t, xml.Unmarshal(text.Bytes(), &svg))
		if len(svg.Lines) != 2 || mode != simulate.InOrder && svg.Lines[0] == svg.Lines[1] {
			t.Fatalf("the lines are %+v", svg.Lines)
		}
		for point := range strings.FieldsSeq(svg.Lines[0].Points + " " + svg.Lines[1].Points) {
			var x, y float64
			_, err := fmt.Sscanf(point, "%f,%f", &x, &y)
			if err != nil || !(x >= 70 && x <= 650 && y >= 50 && y <= 420) {
				t.Fatalf("the point %s is outside the chart: %v", point, err)
			}
		}
	}
}

func TestTheBarIsDrawnOnceForEachPercent(t *testing.T) {
	var screen bytes.Buffer
	bar := simulate.NewBar(&screen)
	for _, part := range []float64{0.5, 0.501, 1} {
		bar.Set(part)
	}
	lines := strings.Split(screen.String(), "\r")
	if len(lines) != 3 || !strings.HasPrefix(lines[1], "[###############...............]  50%") {
		t.Fatalf("the bar drew %q", lines)
	}
}
