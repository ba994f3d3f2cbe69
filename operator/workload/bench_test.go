package workload

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// crowdedCluster has nodes of 8 GPUs that are 80 to 100% full, 50 teams, and five waiting jobs for each node. The jobs
// all differ in size, and none fits. Some owners can reclaim, and some only find that no borrower is in their way.
func crowdedCluster(b *testing.B, nodes int) Input {
	const teams = 50
	random := rand.New(rand.NewPCG(1, 0))
	var entries []string
	for t := range teams {
		entries = append(entries, fmt.Sprintf("namespace: t%d, guaranteed: %d", t, nodes*8/teams*(t%5)/3))
	}
	f := newFixture(b, nil, entries...)
	add := func(name string, count int, shares int) *jobspec.Job {
		return f.add(name, service, count, uint64(shares), inTeam(fmt.Sprint("t", random.IntN(teams))),
			func(job *nomad.Job) {
				resources := job.TaskGroups[0].Tasks[0].Resources
				resources.CPU, resources.MemoryMB = new(100+random.IntN(8000)), new(100+random.IntN(64_000))
			})
	}
	for n := range nodes {
		name := fmt.Sprintf("n%05d", n)
		f.nodes = append(f.nodes, newNode(name, slices.Repeat([]string{"H100"}, 8)...))
		for gpu := range 8 {
			job := add(fmt.Sprint(name, "-", gpu), 1, 80+random.IntN(21))
			f.run(job, "g", fmt.Sprint(name, "-", gpu))
			f.blocked[job.Key()] = false
		}
		for i := range 5 {
			job := add(fmt.Sprint(name, "-waiting", i), 1, 21+random.IntN(80))
			job.SetCap(job.Group("g"), jobspec.Cap{Since: now})
		}
	}
	return f.input()
}

// BenchmarkRound times a whole round, from the view's jobs to the changes, at two sizes. In the first case all waiting
// jobs are examined and none can start. In the second the owners reclaim.
func BenchmarkRound(b *testing.B) {
	const small, factor = 1000, 10
	inputs := []Input{crowdedCluster(b, small), crowdedCluster(b, factor*small)}
	for _, c := range []struct {
		name       string
		minRunTime time.Duration
	}{{"all wait", 2 * time.Hour}, {"owners reclaim", 0}} {
		b.Run(c.name, func(b *testing.B) {
			// The sizes alternate, so that a change in the machine's speed affects both.
			var queues [2]Queue
			var times [2][]float64
			var ratios []float64
			for n := range 15 {
				for size, input := range inputs {
					input.Quotas.MinRunTime = c.minRunTime
					times[size] = append(times[size], timeRound(b, &queues[size], input).Seconds()*1000)
				}
				ratios = append(ratios, times[1][n]/times[0][n])
			}
			jobs := float64(5 * small)
			growth, bound := median(ratios), factor*math.Log(factor*jobs)/math.Log(jobs)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(times[0]), "ms-at-1000-nodes")
			b.ReportMetric(median(times[1]), "ms-at-10000-nodes")
			b.ReportMetric(growth, "growth")
			if growth > bound {
				b.Errorf("a round grows %.1f times, and n log n %.1f times", growth, bound)
			}
		})
	}
}

func timeRound(b *testing.B, queue *Queue, input Input) time.Duration {
	runtime.GC()
	start := time.Now()
	round := queue.Run(input)
	round.Changes()
	elapsed := time.Since(start)
	if reclaims := input.Quotas.MinRunTime == 0; len(round.Claimants) > 0 != reclaims {
		b.Fatalf("%d jobs reclaim", len(round.Claimants))
	}
	return elapsed
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
