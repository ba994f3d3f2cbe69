package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/scheduler"
)

func must(t interface{ Fatal(...any) }, errs ...error) {
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func newCluster(t *testing.T, scorer scheduler.Scorer, nodes ...scheduler.Node) *scheduler.Cluster {
	cluster, err := scheduler.NewCluster(nodes, scorer)
	must(t, err)
	return cluster
}

func shares(n int) scheduler.Request {
	return scheduler.Request{Count: 1, Size: scheduler.Shares(n)}
}

// where returns the UUIDs that a request would get, or the node if it wants no GPU.
func where(t *testing.T, cluster *scheduler.Cluster, r scheduler.Request) string {
	p, err := cluster.Pick(t.Context(), r)
	must(t, err)
	if p == nil {
		return "nowhere"
	} else if len(p.GPUs) == 0 {
		return p.Node
	}
	var uuids []string
	for _, part := range p.GPUs {
		uuids = append(uuids, part.UUID)
	}
	return strings.Join(uuids, " ")
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %s, want %s", what, got, want)
	}
}

// withFree sets the free percentage of a node's first GPUs.
func withFree(node scheduler.Node, percents ...int) scheduler.Node {
	for i, percent := range percents {
		node.GPUs[i].Available, _ = scheduler.Shares(percent)(node.GPUs[i])
	}
	return node
}

func observeAll(cluster *scheduler.Cluster, times int, requests ...scheduler.Request) {
	for range times {
		for _, r := range requests {
			cluster.Observe(r)
		}
	}
}

func TestTheMixDecidesWhichGapToUse(t *testing.T) {
	cluster := newCluster(t, nil, withFree(server("a", "A100", 2), 50, 70))
	observeAll(cluster, 100, shares(50), shares(50), shares(20))
	expect(t, "where halves are common", where(t, cluster, shares(20)), "a1")
	// The old mix decays.
	observeAll(cluster, 10_000, shares(70), shares(70), shares(70), shares(30), shares(20))
	expect(t, "where 70 is common", where(t, cluster, shares(20)), "a0")
}

func TestScarceModelsAreLeftToThoseWhoNeedThem(t *testing.T) {
	scorer := scheduler.NewFragmentationAware()
	cluster := newCluster(t, scorer, server("a", "T4", 2), server("b", "A100", 8))
	expect(t, "with nothing learnt", where(t, cluster, shares(100)), "a0")
	observeAll(cluster, 50, shares(100), scheduler.Request{
		Count:  1,
		Size:   scheduler.Shares(100),
		Models: []string{"T4"},
	})
	expect(t, "once T4s are wanted", where(t, cluster, shares(100)), "b0")

	cluster = newCluster(t, scorer, server("c", "L4", 8), server("a", "T4", 2))
	expect(t, "in a cluster of other kinds", where(t, cluster, shares(100)), "c0")
}

func TestCPUIsTakenWhereItStrandsNoGPU(t *testing.T) {
	cluster := newCluster(t, nil, server("a", "A100", 8), server("b", "A100", 2))
	observeAll(cluster, 50, scheduler.Request{Count: 1, Size: scheduler.Shares(100), Host: scheduler.Host{CPU: 8000}})
	expect(t, "the node", where(t, cluster, scheduler.Request{Host: scheduler.Host{CPU: 40_000}}), "b")
}

func TestMemoryAndComputeAreBothCounted(t *testing.T) {
	node := server("a", "A100", 2)
	node.GPUs[0].Available = scheduler.Resource{VRAM: 40 << 30, Compute: 500_000}
	node.GPUs[1].Available = scheduler.Resource{VRAM: 72 << 30, Compute: 300_000}
	cluster := newCluster(t, nil, node)
	observeAll(cluster, 50, shares(25), shares(50))
	heavy := scheduler.Request{Count: 1, Size: scheduler.Exactly(scheduler.Resource{VRAM: 36 << 30, Compute: 50_000})}
	expect(t, "a request for mostly memory", where(t, cluster, heavy), "a1")
}

func TestAVendorSaysWhatGoesTogether(t *testing.T) {
	cluster := newCluster(t, nil, withFree(server("a", "910", 4), 50, 100, 100, 50),
		withFree(server("b", "910", 4), 50))
	pair := scheduler.Request{Count: 2, Size: scheduler.Shares(100), Together: func(gpus []scheduler.GPU) bool {
		return gpus[0].Index/2 == gpus[1].Index/2
	}}
	expect(t, "the pair", where(t, cluster, pair), "b2 b3")
	decision, err := cluster.Decide(t.Context(), pair)
	must(t, err)
	expect(t, "the last step", fmt.Sprint(decision.Steps[len(decision.Steps)-1]), "{go together [a1 a2] 3}")
}

func TestALargeNodeStillGivesItsLinkedSet(t *testing.T) {
	node := server("a", "A100", 64)
	for i := 56; i < 64; i++ {
		node.GPUs[i].Links = 0xff << 56
	}
	expect(t, "the set", where(t, newCluster(t, nil, node), scheduler.Request{Count: 8, Size: scheduler.Shares(100)}),
		"a56 a57 a58 a59 a60 a61 a62 a63")
}

// Half of the requests are halves, and half whole. Opening a GPU strands a quarter of one for them,
// filling a half takes a quarter back, and the score is 100/(1+e^-gain) rounded down.
func TestFGDScoresAsPublished(t *testing.T) {
	cluster := newCluster(t, scheduler.NewFGD([]scheduler.Request{shares(50), shares(100)}),
		withFree(server("a", "A100", 2), 100, 50))
	decision, err := cluster.Decide(t.Context(), shares(50))
	must(t, err)
	expect(t, "the scores",
		fmt.Sprint(decision.Placement.GPUs[0].UUID, decision.Options[0].Cost, decision.Options[1].Cost), "a1-56 -43")
}

func TestAGPUMayBeGivenInTFLOPSAlone(t *testing.T) {
	cluster := newCluster(t, nil, scheduler.Node{Name: "a", GPUs: []scheduler.GPU{{
		UUID:      "a0",
		Phase:     scheduler.PhaseRunning,
		Capacity:  scheduler.Resource{VRAM: 80, TFLOPS: 312},
		Available: scheduler.Resource{VRAM: 20, TFLOPS: 200},
	}}})
	for tflops, want := range map[float64]string{200: "a0", 200.01: "nowhere", 313: "nowhere", math.NaN(): "nowhere"} {
		expect(t, fmt.Sprint(tflops), where(t, cluster, scheduler.Request{
			Count: 1,
			Size:  scheduler.Exactly(scheduler.Resource{VRAM: 20, TFLOPS: tflops}),
		}), want)
	}
}

func TestTheAccountRefusesWhatWouldBreakIt(t *testing.T) {
	cluster := newCluster(t, nil, server("a", "A100", 2))
	p, err := cluster.Pick(t.Context(), scheduler.Request{Count: 2, Size: scheduler.Shares(60)})
	must(t, err)
	idle, clone := cluster.Nodes(), cluster.Clone()
	must(t, clone.Commit(*p))
	twice := scheduler.Placement{Node: "a", GPUs: []scheduler.Part{p.GPUs[0], p.GPUs[0]}}
	for want, err := range map[string]error{
		"no room":        clone.Commit(*p),
		"less in use":    cluster.Release(*p),
		"names it twice": cluster.Commit(twice),
		"no node":        cluster.Commit(scheduler.Placement{Node: "b"}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	must(t, clone.Release(*p))
	if !reflect.DeepEqual(cluster.Nodes(), idle) || !reflect.DeepEqual(clone.Nodes(), idle) {
		t.Error("a refusal changed the account")
	}
}

type failing struct{ error }

func (f failing) Filter(context.Context, []scheduler.GPU) ([]scheduler.GPU, error) {
	return nil, f.error
}

func TestBadInputIsAnError(t *testing.T) {
	repeated := server("a", "A100", 2)
	repeated.GPUs[1].UUID = "a0"
	overfull := server("a", "A100", 1)
	overfull.GPUs[0].Available.VRAM++
	for want, nodes := range map[string][]scheduler.Node{
		"a unique name":          {server("a", "A100", 1), server("a", "T4", 1)},
		"two GPUs have the UUID": {repeated},
		"more available":         {overfull},
	} {
		if _, err := scheduler.NewCluster(nodes, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	broken := shares(1)
	broken.Filters = broken.Filters.With(failing{errors.New("out of order")})
	for want, r := range map[string]scheduler.Request{
		"-1 GPUs":      {Count: -1},
		"needs a Size": {Count: 1},
		"out of order": broken,
	} {
		_, err := newCluster(t, nil, server("a", "A100", 1)).Pick(t.Context(), r)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
