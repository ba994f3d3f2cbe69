package scheduler_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prorata-gpu/prorata/scheduler"
)

// server returns an idle node whose GPUs have 80 GiB in 100 shares.
func server(name, model string, gpus int) scheduler.Node {
	host := scheduler.Host{CPU: 64_000, Memory: 512 << 30}
	node := scheduler.Node{Name: name, Capacity: host, Available: host}
	whole := scheduler.Resource{VRAM: 80 << 30, TFLOPS: 312, Compute: scheduler.WholeCompute}
	for i := range gpus {
		node.GPUs = append(node.GPUs, scheduler.GPU{
			UUID: fmt.Sprint(name, i), Index: i, Vendor: "nvidia", Model: model, Phase: scheduler.PhaseRunning,
			Capacity: whole, Available: whole, Shares: 100,
		})
	}
	return node
}

// Two halves go on one GPU, so a request for a whole one still fits.
func ExampleCluster() {
	cluster, err := scheduler.NewCluster([]scheduler.Node{server("a", "A100", 2)}, scheduler.NewFragmentationAware())
	if err != nil {
		log.Fatal(err)
	}
	for _, shares := range []int{50, 50, 100, 10} {
		request := scheduler.Request{Count: 1, Size: scheduler.Shares(shares)}
		cluster.Observe(request)
		decision, err := cluster.Decide(context.Background(), request)
		if err != nil {
			log.Fatal(err)
		}
		if decision.Placement == nil {
			fmt.Println(shares, "shares:", decision)
			continue
		}
		if err := cluster.Commit(*decision.Placement); err != nil {
			log.Fatal(err)
		}
		fmt.Println(shares, "shares: GPU", decision.Placement.GPUs[0].Index)
	}
	// Output:
	// 50 shares: GPU 0
	// 50 shares: GPU 0
	// 100 shares: GPU 1
	// 10 shares: nothing fits: resources removed 2
}

func ExampleCluster_Decide() {
	nodes := []scheduler.Node{server("a", "A100", 4), server("b", "H100", 2)}
	nodes[0].GPUs[0].Phase = scheduler.PhaseCordoned
	nodes[0].GPUs[1].Links = 1 << 3
	cluster, _ := scheduler.NewCluster(nodes, scheduler.CompactFirst{})

	decision, _ := cluster.Decide(context.Background(), scheduler.Request{
		Count: 2, Size: scheduler.Exactly(scheduler.Resource{VRAM: 16 << 30, TFLOPS: 40}), Models: []string{"A100"},
	})
	for _, step := range decision.Steps {
		fmt.Println(step.Filter, "removed", step.Removed)
	}
	fmt.Println(decision)
	// Output:
	// phase removed [a0]
	// model removed [b0 b1]
	// resources removed []
	// 2 on one node removed []
	// node a, GPU 1, GPU 3: phase removed 1, model removed 2, compact-first chose it from 1 option(s) at a cost of 160
}

func ExampleFilterRegistry_Explain() {
	base := scheduler.NewFilterRegistry().With(scheduler.NewPhaseFilter(scheduler.PhaseRunning))
	filters := base.With(scheduler.NewIndexFilter(0, 1, 2), scheduler.NewNoUseFilter("a1"))
	left, steps, _ := filters.Explain(context.Background(), server("a", "A100", 4).GPUs)
	fmt.Println(len(left), steps)
	// Output: 2 [{phase [] 4} {index [a3] 3} {no-use [a1] 2}]
}
