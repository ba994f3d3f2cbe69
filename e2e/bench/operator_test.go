package bench

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/internal/cli/simulate"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// BenchmarkOperatorPacking offers a cluster of 56 simulated GPUs the same jobs directly and through
// the operator. As in the openb protocol, jobs are drawn from a list until they ask for 130% of the
// GPUs, one that Nomad cannot place at once is dropped, and none ends.
func BenchmarkOperatorPacking(b *testing.B) {
	dir := os.Getenv("PRORATA_BENCH_OPENB")
	if dir == "" {
		b.Skip("give the directory of the openb lists, as in: make bench OPENB=PATH")
	}
	sizes, err := simulate.ReadJobs(filepath.Join(dir, "openb_pod_list_default.csv"), nil)
	must.NoError(b, err)
	const shares, seeds = 7 * 8 * 100, 5
	f := operatorrig.StartFleet(b, func(string) string { return "h100:8" }, 3, 2, 2)

	// offer returns the percentage of the GPUs that is taken when 100% has been asked for, and at the end.
	offer := func(d operatorrig.Endpoint, seed uint64) (taken [2]float64) {
		defer f.Clear()
		for random, asked, i := rand.New(rand.NewPCG(seed, 0)), 0, 0; asked < shares*130/100; i++ {
			size := sizes[random.IntN(len(sizes))]
			each := (size.Milli + 9) / 10
			job := operatorrig.Sleeper(fmt.Sprint("job", i), 1, slices.Repeat([]uint64{uint64(each)}, size.GPUs)...)
			task := nomadrig.TaskOf(job)
			task.Resources.CPU = new(int(size.Host.CPU))
			task.Resources.MemoryMB = new(max(int(size.Host.Memory>>20), 10))
			d.Submit(operatorrig.Dormant(job))
			f.Settle()
			if f.EverPlaced(*job.ID) == 0 {
				d.StopJobs(*job.ID)
			}
			asked += each * size.GPUs
			if asked >= shares && taken[0] == 0 {
				taken[0] = sharesTaken(f) * 100 / shares
			}
		}
		taken[1] = sharesTaken(f) * 100 / shares
		return taken
	}
	var direct, steered [2]float64
	for seed := range uint64(seeds) {
		o := f.StartOperator() // which has learnt nothing
		d, s := offer(f.Direct(), seed), offer(o.Endpoint, seed)
		must.NoError(b, o.Stop(syscall.SIGTERM))
		b.Logf("seed %d: %.1f directly, %.1f through the operator", seed, d, s)
		for at := range d {
			direct[at], steered[at] = direct[at]+d[at]/seeds, steered[at]+s[at]/seeds
		}
	}
	if steered[1] <= direct[1] {
		b.Errorf("the operator placed %.1f%%, and Nomad alone %.1f%%", steered[1], direct[1])
	}
	b.ReportMetric(0, "ns/op")
	for at, load := range []string{"100", "130"} {
		b.ReportMetric(direct[at], "direct-%-at-"+load)
		b.ReportMetric(steered[at], "operator-%-at-"+load)
	}
}

// sharesTaken counts the shares that Nomad has allotted.
func sharesTaken(f *operatorrig.Fleet) (shares float64) {
	stubs, _, err := f.Admin.Allocations().List(&nomad.QueryOptions{Params: map[string]string{"resources": "true"}})
	must.NoError(f.T, err)
	for _, a := range stubs {
		for _, block := range a.AllocatedResources.Tasks[testbed.TaskName].Devices {
			if operatorrig.HoldsResources(a) {
				shares += float64(len(block.DeviceIDs))
			}
		}
	}
	return shares
}

// delays times the registration of new jobs directly and through the operator, in turn.
type delays struct {
	direct, through []time.Duration
	// skip is how many admissions in the log came before.
	skip int
}

func (d *delays) sample(direct, through operatorrig.Endpoint, shares uint64) {
	timed := func(endpoint operatorrig.Endpoint, name string, all *[]time.Duration) {
		job, start := operatorrig.Dormant(operatorrig.Sleeper(fmt.Sprint(name, len(*all)), 1, shares)), time.Now()
		endpoint.Submit(job)
		*all = append(*all, time.Since(start))
		endpoint.Settle()
	}
	timed(direct, "direct", &d.direct)
	timed(through, "through", &d.through)
}

func milliseconds(times []time.Duration, percentile int) float64 {
	slices.Sort(times)
	return times[min(len(times)*percentile/100, len(times)-1)].Seconds() * 1000
}

// admissions returns, from an operator's log, the time from each job's arrival until it was passed on.
func admissions(o *operatorrig.Operator) (times []time.Duration) {
	for _, match := range regexp.MustCompile(`delay="?([^"\s]+)`).FindAllStringSubmatch(o.Log(), -1) {
		delay, err := time.ParseDuration(match[1])
		must.NoError(o.T, err)
		times = append(times, delay)
	}
	return times
}

// report judges the operator by its own clock. From outside, the tail is that of Nomad's writes to disk.
func (d *delays) report(b *testing.B, o *operatorrig.Operator) {
	inside := admissions(o)[d.skip:]
	if p99 := milliseconds(inside, 99); p99 > 50 {
		b.Errorf("admission takes %.1f ms at p99, which is over 50 ms; p50 is %.1f ms, and Nomad's own are %.1f and "+
			"%.1f ms",
			p99, milliseconds(inside, 50), milliseconds(d.direct, 99), milliseconds(d.direct, 50))
	}
	b.ReportMetric(0, "ns/op")
	for name, times := range map[string][]time.Duration{"admission": inside, "direct": d.direct, "through": d.through} {
		b.ReportMetric(milliseconds(times, 50), name+"-p50-ms")
		b.ReportMetric(milliseconds(times, 99), name+"-p99-ms")
	}
}

func BenchmarkOperatorAdmission(b *testing.B) {
	f := operatorrig.StartFleet(b, func(string) string { return "h100:8" }, 3, 2, 2)
	o, direct := f.StartOperator(), f.Direct()
	var d delays
	for i := range 100 {
		d.sample(direct, o.Endpoint, uint64(5+i%4*5))
	}
	d.report(b, o)
}

func BenchmarkOperatorAtScale(b *testing.B) {
	p := operatorrig.StartFakeNodes(b, 1000, 8)
	b.Run("1000 nodes", func(b *testing.B) {
		p.T = b
		o, direct := p.StartOperator(), p.Direct()
		var d delays
		for i := range 100 {
			d.sample(direct, o.Endpoint, uint64(10+i%10*10))
		}
		d.report(b, o)
	})

	// Jobs keep coming while half of the nodes register again. They are plans, so that the time is not
	// that of Nomad's queue of writes.
	b.Run("500 of 1000 nodes reconnect", func(b *testing.B) {
		p.T = b
		o, direct := p.StartOperator(), p.Direct()
		must.NoError(b, p.SetStatus(500, nomad.NodeStatusDown))
		o.AwaitFree(500)
		before := len(admissions(o))
		storm, start := make(chan error, 1), time.Now()
		go func() { storm <- p.Reconnect(500) }()
		var slowest, slowestDirect time.Duration
		for over := false; !over; {
			for endpoint, longest := range map[operatorrig.Endpoint]*time.Duration{
				o.Endpoint: &slowest, direct: &slowestDirect,
			} {
				asked := time.Now()
				_, _, err := endpoint.API.Jobs().Plan(operatorrig.Sleeper("planned", 1, 25), false, nil)
				must.NoError(b, err)
				*longest = max(*longest, time.Since(asked))
			}
			select {
			case err := <-storm:
				must.NoError(b, err)
				over = true
			default:
			}
		}
		lasted := time.Since(start)
		b.ReportMetric(milliseconds(admissions(o)[before:], 100), "slowest-admission-ms")
		o.AwaitFree(1000)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(lasted.Seconds(), "storm-s")
		b.ReportMetric((time.Since(start) - lasted).Seconds(), "caught-up-after-s")
		b.ReportMetric(slowest.Seconds()*1000, "slowest-plan-ms")
		b.ReportMetric(slowestDirect.Seconds()*1000, "slowest-direct-plan-ms")
	})
}
