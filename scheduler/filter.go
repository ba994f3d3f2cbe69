package scheduler

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// GPUFilter narrows a list of candidates. A filter that is also a [fmt.Stringer] goes by that name
// in explanations.
type GPUFilter interface {
	// Filter returns the GPUs that pass, in their order. It does not change its input.
	Filter(ctx context.Context, gpus []GPU) ([]GPU, error)
}

// Predicate is a filter that judges each GPU on its own, and keeps those for which it is true.
type Predicate func(GPU) bool

// Filter implements [GPUFilter].
func (keep Predicate) Filter(_ context.Context, gpus []GPU) ([]GPU, error) {
	return slices.DeleteFunc(slices.Clone(gpus), func(gpu GPU) bool { return !keep(gpu) }), nil
}

// Named gives a filter the name by which explanations know it.
func Named(name string, filter GPUFilter) GPUFilter {
	return named{filter, name}
}

type named struct {
	GPUFilter
	name string
}

func (n named) String() string { return n.name }

// PhaseFilter keeps the GPUs that are in one of a set of phases.
type PhaseFilter struct {
	allowed []Phase
}

// NewPhaseFilter returns a filter for the given phases. With none it keeps nothing.
func NewPhaseFilter(allowed ...Phase) *PhaseFilter {
	return &PhaseFilter{allowed: slices.Clone(allowed)}
}

// Filter implements [GPUFilter].
func (f *PhaseFilter) Filter(ctx context.Context, gpus []GPU) ([]GPU, error) {
	return Predicate(func(gpu GPU) bool { return slices.Contains(f.allowed, gpu.Phase) }).Filter(ctx, gpus)
}

func (*PhaseFilter) String() string { return "phase" }

// ResourceFilter keeps the GPUs that have an amount available. An exact fit passes.
type ResourceFilter struct {
	required Resource
}

// NewResourceFilter returns a filter for the given amount.
func NewResourceFilter(required Resource) *ResourceFilter {
	return &ResourceFilter{required: required}
}

// Filter implements [GPUFilter].
func (f *ResourceFilter) Filter(ctx context.Context, gpus []GPU) ([]GPU, error) {
	return Predicate(func(gpu GPU) bool { return gpu.Available.Holds(f.required) }).Filter(ctx, gpus)
}

func (*ResourceFilter) String() string { return "resources" }

// NewModelFilter keeps the GPUs of any of these models, or all if there are none. Names are whole
// and letter case is ignored.
func NewModelFilter(models ...string) GPUFilter {
	return oneOf("model", models, func(gpu GPU) string { return gpu.Model })
}

// NewVendorFilter keeps the GPUs of any of these vendors, or all if there are none.
func NewVendorFilter(vendors ...string) GPUFilter {
	return oneOf("vendor", vendors, func(gpu GPU) string { return gpu.Vendor })
}

// NewNodeFilter keeps the GPUs on any of these nodes, or all if there are none.
func NewNodeFilter(nodes ...string) GPUFilter {
	nodes = slices.Sorted(slices.Values(nodes))
	return Named("node", Predicate(func(gpu GPU) bool {
		_, found := slices.BinarySearch(nodes, gpu.Node)
		return found || len(nodes) == 0
	}))
}

// NewUseFilter keeps the GPUs with these UUIDs, or all if there are none.
func NewUseFilter(uuids ...string) GPUFilter {
	return oneOf("use", uuids, func(gpu GPU) string { return gpu.UUID })
}

// NewNoUseFilter removes the GPUs with these UUIDs.
func NewNoUseFilter(uuids ...string) GPUFilter {
	uuids = slices.Clone(uuids)
	return Named("no-use", Predicate(func(gpu GPU) bool { return len(uuids) == 0 || !allows(uuids, gpu.UUID) }))
}

// NewIndexFilter keeps the GPUs with any of these indices, or all if there are none.
func NewIndexFilter(indices ...int) GPUFilter {
	indices = slices.Clone(indices)
	return Named("index", Predicate(func(gpu GPU) bool {
		return len(indices) == 0 || slices.Contains(indices, gpu.Index)
	}))
}

func oneOf(name string, allowed []string, property func(GPU) string) GPUFilter {
	allowed = slices.Clone(allowed)
	return Named(name, Predicate(func(gpu GPU) bool { return allows(allowed, property(gpu)) }))
}

func allows(allowed []string, value string) bool {
	return len(allowed) == 0 || slices.ContainsFunc(allowed, func(one string) bool {
		return strings.EqualFold(one, value)
	})
}

// SameNodeFilter keeps the GPUs of the nodes that have enough candidates. It belongs last.
type SameNodeFilter struct {
	count int
}

// NewSameNodeFilter returns a filter for count GPUs on one node. Below two it keeps everything.
func NewSameNodeFilter(count int) *SameNodeFilter {
	return &SameNodeFilter{count: count}
}

// Filter implements [GPUFilter]. It drops GPUs with no node, and keeps none if no node has enough.
func (f *SameNodeFilter) Filter(ctx context.Context, gpus []GPU) ([]GPU, error) {
	candidates := map[string]int{}
	for _, gpu := range gpus {
		candidates[gpu.Node]++
	}
	return Predicate(func(gpu GPU) bool {
		return f.count < 2 || gpu.Node != "" && candidates[gpu.Node] >= f.count
	}).Filter(ctx, gpus)
}

func (f *SameNodeFilter) String() string { return fmt.Sprintf("%d on one node", f.count) }
