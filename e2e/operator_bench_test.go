package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/capacity"
)

// BenchmarkOperatorPacking offers a cluster of 56 simulated cards the same jobs directly and through
// the operator. The sizes are drawn from a job list until they ask for all of the cluster. A job that
// Nomad cannot place at once is stopped, and none ends.
func BenchmarkOperatorPacking(b *testing.B) {
	path := os.Getenv("PRORATA_BENCH_OPENB")
	if path == "" {
		b.Skip("give OPENB=PATH, a job list of the openb trace")
	}
	sizes, err := capacity.ReadJobs(path)
	check(b, err)
	sizes = slices.DeleteFunc(sizes, func(job capacity.Job) bool { return job.GPUs == 0 })
	const shares, seeds = 7 * 8 * 100, 5
	f := startFleet(b, func(string) string { return "h100:8" }, 3, 2, 2)

	offer := func(d door, seed uint64) (percent float64) {
		defer f.clear()
		for random, asked, i := rand.New(rand.NewPCG(seed, 0)), 0, 0; asked < shares; i++ {
			size := sizes[random.IntN(len(sizes))]
			each := (size.Milli + 9) / 10
			job := sleeper(fmt.Sprint("job", i), 1, slices.Repeat([]uint64{uint64(each)}, size.GPUs)...)
			taskOf(job).Resources.MemoryMB, taskOf(job).LogConfig = new(64), &nomad.LogConfig{Disabled: new(true)}
			d.submit(job)
			if f.settle(); f.everPlaced(*job.ID) == 0 {
				d.stop(*job.ID)
			} else {
				f.awaitRunning(*job.ID, 1)
				percent += float64(each*size.GPUs) * 100 / shares
			}
			asked += each * size.GPUs
		}
		return percent
	}
	var direct, steered float64
	for seed := range uint64(seeds) {
		o := f.startOperator() // which has learnt nothing
		d, s := offer(f.direct(), seed), offer(o.door, seed)
		b.Logf("seed %d: %.1f%% directly, %.1f%% through the operator", seed, d, s)
		direct, steered = direct+d/seeds, steered+s/seeds
	}
	if steered <= direct {
		b.Errorf("the operator placed %.1f%%, and Nomad alone %.1f%%", steered, direct)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(direct, "direct-%")
	b.ReportMetric(steered, "operator-%")
}

// delays times the registration of new jobs directly and through the operator, in turn.
type delays struct{ direct, through []time.Duration }

func (d *delays) sample(o *operatorProcess, count int, shares uint64) {
	timed := func(door door, name string, all *[]time.Duration) {
		job, start := sleeper(fmt.Sprint(name, len(*all), "x", count), count, shares), time.Now()
		door.submit(job)
		*all = append(*all, time.Since(start))
		o.settle()
	}
	timed(o.direct(), "direct", &d.direct)
	timed(o.door, "through", &d.through)
}

func (d *delays) report(b *testing.B) {
	ms := func(times []time.Duration, p int) float64 {
		slices.Sort(times)
		return times[len(times)*p/100].Seconds() * 1000
	}
	// The difference is taken pair by pair, so that a slow moment of Nomad's counts against the operator.
	var added []time.Duration
	for i := range d.direct {
		added = append(added, d.through[i]-d.direct[i])
	}
	if p99 := ms(added, 99); p99 > 50 {
		b.Errorf("admission adds %.1f ms at p99, which is over 50 ms", p99)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ms(added, 50), "added-p50-ms")
	b.ReportMetric(ms(added, 99), "added-p99-ms")
	b.ReportMetric(ms(d.direct, 99), "direct-p99-ms")
}

func BenchmarkOperatorAdmission(b *testing.B) {
	b.Run("7 nodes", func(b *testing.B) {
		f := startFleet(b, func(string) string { return "h100:8" }, 3, 2, 2)
		o := f.startOperator()
		var d delays
		for i := range 300 {
			d.sample(o, 1, uint64(10+i%5*10))
			if i%20 == 19 {
				f.clear()
			}
		}
		d.report(b)
	})

	p := startPhantoms(b, 1000, 8)
	b.Run("1000 nodes", func(b *testing.B) {
		p.t = b
		o := p.startOperator()
		var d delays
		for i := range 300 {
			d.sample(o, 1, uint64(10+i%10*10))
		}
		d.report(b)
	})

	// Jobs keep coming while half of the nodes register again. They are plans, so that the time is not
	// that of Nomad's queue of writes.
	b.Run("500 of 1000 nodes reconnect", func(b *testing.B) {
		p.t = b
		o := p.startOperator()
		check(b, p.setStatus(500, nomad.NodeStatusDown))
		o.awaitFree(500)
		storm, start := make(chan error), time.Now()
		go func() { storm <- p.reconnect(500) }()
		var slowest, slowestDirect time.Duration
		for over := false; !over; {
			for door, longest := range map[door]*time.Duration{o.door: &slowest, p.direct(): &slowestDirect} {
				asked := time.Now()
				_, _, err := door.api.Jobs().Plan(sleeper("planned", 1, 25), false, nil)
				check(b, err)
				*longest = max(*longest, time.Since(asked))
			}
			select {
			case err := <-storm:
				check(b, err)
				over = true
			default:
			}
		}
		lasted := time.Since(start)
		o.awaitFree(1000)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(lasted.Seconds(), "storm-s")
		b.ReportMetric((time.Since(start) - lasted).Seconds(), "caught-up-after-s")
		b.ReportMetric(slowest.Seconds()*1000, "slowest-plan-ms")
		b.ReportMetric(slowestDirect.Seconds()*1000, "slowest-direct-plan-ms")
	})
}
