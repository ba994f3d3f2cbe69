package scheduler

import (
	"context"
	"slices"
)

// GPUFilter narrows a list of candidates.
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

// FilterRegistry is an immutable sequence of filters.
type FilterRegistry struct {
	filters []GPUFilter
}

// NewFilterRegistry returns a registry with no filters.
func NewFilterRegistry() *FilterRegistry {
	return &FilterRegistry{}
}

// With returns a registry that applies the receiver's filters and then these.
func (r *FilterRegistry) With(filters ...GPUFilter) *FilterRegistry {
	if len(filters) == 0 {
		return r
	}
	return &FilterRegistry{filters: slices.Concat(r.filters, filters)}
}

// Apply runs the filters in order. It stops at the first error, or when no GPU is left, which is
// not an error.
func (r *FilterRegistry) Apply(ctx context.Context, gpus []GPU) ([]GPU, error) {
	for _, filter := range r.filters {
		if len(gpus) == 0 {
			break
		}
		var err error
		if gpus, err = filter.Filter(ctx, gpus); err != nil {
			return nil, err
		}
	}
	return gpus, nil
}
