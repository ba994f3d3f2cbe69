package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/prorata-gpu/prorata/scheduler"
)

func gpu(uuid string, gib uint64, tflops float64) scheduler.GPU {
	return scheduler.GPU{UUID: uuid, Phase: scheduler.PhaseRunning, Available: scheduler.Resource{VRAM: gib << 30, TFLOPS: tflops}}
}

func names(gpus []scheduler.GPU) (all string) {
	for _, gpu := range gpus {
		all += gpu.UUID
	}
	return all
}

func ExampleCompactFirst() {
	gpus := []scheduler.GPU{gpu("A", 20, 200), gpu("B", 20, 60), gpu("C", 8, 30), gpu("D", 24, 121)}
	filters := scheduler.NewFilterRegistry().With(
		scheduler.NewPhaseFilter(scheduler.PhaseRunning),
		scheduler.Predicate(func(gpu scheduler.GPU) bool { return gpu.Available.VRAM >= 16<<30 }),
	)
	fitting, _ := filters.Apply(context.Background(), gpus)
	chosen, _ := scheduler.CompactFirst{}.SelectGPUs(fitting, 1)
	fmt.Println(chosen[0].UUID)
	// Output: B
}

func TestCompactFirstOrder(t *testing.T) {
	gpus := []scheduler.GPU{gpu("A", 24, 1), gpu("B", 20, 10.9), gpu("C", 20, 10.2), gpu("D", 20, 9)}
	chosen, err := scheduler.CompactFirst{}.SelectGPUs(gpus, 4)
	if err != nil || names(chosen) != "DBCA" || names(gpus) != "ABCD" {
		t.Fatalf("chose %s from %s: %v", names(chosen), names(gpus), err)
	}
	if _, err := (scheduler.CompactFirst{}).SelectGPUs(gpus, 5); !errors.Is(err, scheduler.ErrTooFewGPUs) {
		t.Fatalf("five of four gave %v", err)
	}
}

func TestRegistriesDoNotShareFilters(t *testing.T) {
	without := func(uuid string) scheduler.GPUFilter {
		return scheduler.Predicate(func(gpu scheduler.GPU) bool { return gpu.UUID != uuid })
	}
	gpus := []scheduler.GPU{gpu("A", 1, 1), gpu("B", 1, 1), gpu("C", 1, 1), {UUID: "D", Phase: scheduler.PhaseUnknown}}
	before := slices.Clone(gpus)
	parent := scheduler.NewFilterRegistry().With(without("A")).With(scheduler.NewPhaseFilter(scheduler.PhaseRunning))
	for want, registry := range map[string]*scheduler.FilterRegistry{
		"BC": parent, "C": parent.With(without("B")), "B": parent.With(without("C")), "": parent.With(scheduler.NewPhaseFilter()),
	} {
		if got, err := registry.Apply(t.Context(), gpus); err != nil || names(got) != want || !slices.Equal(gpus, before) {
			t.Errorf("got %q, want %q: %v", names(got), want, err)
		}
	}
}
