package bench

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// BenchmarkLayouts offers the same jobs to real Nomad in each layout: eight GPUs on one client or two,
// and tasks that come and go at 90% load. Each arrival is settled before the next, so the machine's
// speed has no say. A job that is blocked, or whose Reserve has failed once for each client, is withdrawn.
func BenchmarkLayouts(b *testing.B) {
	for _, clients := range []int{2, 1} {
		for _, layout := range []string{"device", "pooled"} {
			b.Run(fmt.Sprintf("clients=%d/%s", clients, layout), func(b *testing.B) {
				c := startLayout(b, clients, layout)
				var total layoutScore
				for seed := range uint64(3) {
					c.churn(seed, &total)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(total.held)/float64(total.jobs)/layoutGPUs, "%allocated")
				b.ReportMetric(100*float64(total.placed)/float64(total.jobs), "%placed")
				b.ReportMetric(100*float64(total.wholePlaced)/float64(total.whole), "%whole-placed")
				b.ReportMetric(100*float64(total.failed)/float64(total.jobs), "%failed-a-reserve")
			})
		}
	}
}

const layoutGPUs = 8

type layoutScore struct{ jobs, placed, whole, wholePlaced, failed, held int }

// layoutRig is the first of a server's clients.
type layoutRig struct {
	*nomadrig.Cluster
	clients int
	layout  string
}

func startLayout(b *testing.B, clients int, layout string) layoutRig {
	first := layoutRig{clients: clients, layout: layout}
	need.Root(b)
	program := need.Nomad(b)
	var server *testbed.Agent
	for range clients {
		h := rig.NewHost(b, fmt.Sprint("h100:", layoutGPUs/clients))
		h.Config = "deviceSharing: [{metagpusPerGpu: 100, layout: " + layout + "}]"
		b.Cleanup(func() { nomadrig.KillLeftovers(b, h.Dir) })
		c := &nomadrig.Cluster{
			Host: h, Agent: &testbed.Agent{Nomad: program, Host: h.Host, Role: testbed.Client, Join: server},
		}
		if server == nil {
			first.Cluster, server = c, c.Restartable().Agent.Join
		}
		c.Following().MustStart()
		c.StartNomad()
	}
	must.Eventually(b, first.isWhole)
	return first
}

// isWhole fails unless Nomad has every node, and all their shares are healthy.
func (c layoutRig) isWhole() error {
	nodes, _, err := c.Nomad.Nodes().List(&nomad.QueryOptions{Params: map[string]string{"resources": "true"}})
	states := map[string]int{}
	for _, node := range nodes {
		for _, group := range node.NodeResources.Devices {
			for _, instance := range group.Instances {
				states[fmt.Sprint(node.Status, " ", node.Drivers["raw_exec"] != nil && node.Drivers["raw_exec"].Healthy,
					" ", instance.HealthDescription)]++
			}
		}
	}
	if err == nil && states["ready true "] != 100*layoutGPUs {
		err = fmt.Errorf("by node status, driver health and problem, the shares are %v", states)
	}
	return err
}

func (c layoutRig) churn(seed uint64, score *layoutScore) {
	const arrivals, settling, meanShares = 130, 30, 61
	sizes := []int{10, 20, 25, 25, 30, 50, 50, 100, 100, 200}
	type tenant struct {
		job            string
		shares, leaves int
	}
	var running []tenant
	random, held := rand.New(rand.NewPCG(seed, 0)), 0
	for i := range arrivals {
		running = slices.DeleteFunc(running, func(t tenant) bool {
			if t.leaves == i {
				c.StopJob(t.job)
				held -= t.shares
			}
			return t.leaves == i
		})
		t := tenant{job: fmt.Sprintf("job-%d-%d", seed, i), shares: sizes[random.IntN(len(sizes))]}
		t.leaves = i + max(int(math.Round(random.ExpFloat64()*0.9*100*layoutGPUs/meanShares)), 1)
		placed, failed := c.offer(t.job, t.shares)
		if placed {
			running, held = append(running, t), held+t.shares
		} else {
			must.NoError(c.T, c.isWhole()) // or the refusal says nothing of the layout
		}
		if i >= settling {
			score.record(t.shares, held, placed, failed)
		}
	}
	for _, t := range running {
		c.StopJob(t.job)
	}
}

func (s *layoutScore) record(shares, held int, placed, failed bool) {
	s.held += held
	for count, is := range map[*int]bool{
		&s.jobs: true, &s.placed: placed, &s.whole: shares >= 100, &s.wholePlaced: shares >= 100 && placed,
		&s.failed: failed,
	} {
		if is {
			*count++
		}
	}
}

// offer reports whether a job came to run, and whether an allocation of it failed.
func (c layoutRig) offer(name string, shares int) (placed, failed bool) {
	blocks := []*nomad.RequestedDevice{testbed.Shares(uint64(shares))}
	if c.layout == "device" && shares > 100 {
		blocks = slices.Repeat([]*nomad.RequestedDevice{testbed.Shares(100)}, shares/100)
	}
	job := testbed.Job(name, "raw_exec", []string{"/bin/sleep", "3600"}, blocks...)
	job.TaskGroups[0].ReschedulePolicy = nomadrig.Rescheduled(c.clients - 1)
	c.Submit(job)
	must.NoError(c.T, testbed.Await(context.Background(), 2*time.Minute, func() error {
		statuses := map[string]int{}
		allocations, _, err := c.Nomad.Jobs().Allocations(name, false, nil)
		must.NoError(c.T, err)
		for _, allocation := range allocations {
			statuses[allocation.ClientStatus]++
		}
		evaluations, _, err := c.Nomad.Jobs().Evaluations(name, nil)
		must.NoError(c.T, err)
		blocked := slices.ContainsFunc(evaluations, func(e *nomad.Evaluation) bool {
			return e.Status == nomad.EvalStatusBlocked
		})
		placed, failed = statuses[nomad.AllocClientStatusRunning] > 0, statuses[nomad.AllocClientStatusFailed] > 0
		if placed || blocked || statuses[nomad.AllocClientStatusFailed] >= c.clients {
			return nil
		}
		return fmt.Errorf("job %s is not settled: %v", name, statuses)
	}))
	if !placed {
		_, _, err := c.Nomad.Jobs().Deregister(name, false, nil)
		must.NoError(c.T, err)
	}
	return placed, failed
}
