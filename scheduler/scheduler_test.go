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
	return scheduler.GPU{
		UUID:      uuid,
		Phase:     scheduler.PhaseRunning,
		Available: scheduler.Resource{VRAM: gib << 30, TFLOPS: tflops},
	}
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
		"BC": parent,
		"C":  parent.With(without("B")),
		"B":  parent.With(without("C")),
		"":   parent.With(scheduler.NewPhaseFilter()),
	} {
		got, err := registry.Apply(t.Context(), gpus)
		if err != nil || names(got) != want || !slices.Equal(gpus, before) {
			t.Errorf("got %q, want %q: %v", names(got), want, err)
		}
	}
}

func TestLowLoadFirstOrder(t *testing.T) {
	gpus := []scheduler.GPU{gpu("A", 20, 10.2), gpu("B", 20, 10.9), gpu("C", 24, 1), gpu("D", 20, 11.1)}
	if chosen, err := (scheduler.LowLoadFirst{}).SelectGPUs(gpus, 4); err != nil || names(chosen) != "CDAB" {
		t.Fatalf("chose %s: %v", names(chosen), err)
	}
	if _, err := (scheduler.LowLoadFirst{}).SelectGPUs(nil, 1); !errors.Is(err, scheduler.ErrTooFewGPUs) {
		t.Fatalf("one of none gave %v", err)
	}
}

func TestFilters(t *testing.T) {
	gpus := []scheduler.GPU{gpu("A", 20, 200), gpu("B", 16, 40), gpu("C", 60, 30), gpu("D", 15, 121)}
	for i, about := range [][3]string{
		{"x", "nvidia", "A100"}, {"x", "nvidia", "A10"}, {"y", "huawei", "910B3"}, {"", "nvidia", "A100"},
	} {
		gpus[i].Index = i
		gpus[i].Node = about[0]
		gpus[i].Vendor = about[1]
		gpus[i].Model = about[2]
	}
	for _, c := range []struct {
		filter scheduler.GPUFilter
		want   string
	}{
		{scheduler.NewResourceFilter(scheduler.Resource{VRAM: 16 << 30, TFLOPS: 40}), "AB"},
		{scheduler.NewModelFilter("a10", "910B3"), "BC"}, {scheduler.NewModelFilter(), "ABCD"},
		{scheduler.NewVendorFilter("Huawei"), "C"},
		{scheduler.NewIndexFilter(3, 0), "AD"}, {scheduler.NewIndexFilter(), "ABCD"},
		{scheduler.NewUseFilter("B", "Z"), "B"}, {scheduler.NewUseFilter(), "ABCD"},
		{scheduler.NewNoUseFilter("B", "Z"), "ACD"}, {scheduler.NewNoUseFilter(), "ABCD"},
		{scheduler.NewNodeFilter("y"), "C"},
		{scheduler.NewSameNodeFilter(1), "ABCD"}, {scheduler.NewSameNodeFilter(2), "AB"},
		{scheduler.NewSameNodeFilter(3), ""},
	} {
		if got, err := c.filter.Filter(t.Context(), gpus); err != nil || names(got) != c.want {
			t.Errorf("%v kept %q, want %q: %v", c.filter, names(got), c.want, err)
		}
	}
}
