package scheduler

import (
	"context"
	"fmt"
	"slices"
)

// FilterRegistry is an immutable sequence of filters. A nil registry has none.
type FilterRegistry struct {
	filters []GPUFilter
}

// NewFilterRegistry returns a registry with no filters.
func NewFilterRegistry() *FilterRegistry {
	return &FilterRegistry{}
}

func (r *FilterRegistry) list() []GPUFilter {
	if r == nil {
		return nil
	}
	return r.filters
}

// With returns a registry that applies the receiver's filters and then these.
func (r *FilterRegistry) With(filters ...GPUFilter) *FilterRegistry {
	if len(filters) == 0 {
		return r
	}
	return &FilterRegistry{filters: slices.Concat(r.list(), filters)}
}

// Apply runs the filters in order. It stops at the first error, or when no GPU is left, which is
// not an error.
func (r *FilterRegistry) Apply(ctx context.Context, gpus []GPU) ([]GPU, error) {
	return r.run(ctx, gpus, func(GPUFilter, []GPU, []GPU) {})
}

// Step is what one filter did.
type Step struct {
	Filter string `json:"filter"`
	// Removed has UUIDs, or the names of nodes if the request is for no GPU.
	Removed []string `json:"removed,omitempty"`
	// Left is how many passed.
	Left int `json:"left"`
}

// Explain is [FilterRegistry.Apply], and also says what each filter that ran removed.
func (r *FilterRegistry) Explain(ctx context.Context, gpus []GPU) (left []GPU, steps []Step, err error) {
	left, err = r.run(ctx, gpus, func(filter GPUFilter, before, after []GPU) {
		step := Step{Filter: "custom", Left: len(after)}
		if name, ok := filter.(fmt.Stringer); ok {
			step.Filter = name.String()
		}
		for _, gpu := range before {
			if len(after) > 0 && after[0].UUID == gpu.UUID && after[0].Node == gpu.Node {
				after = after[1:]
			} else {
				step.Removed = append(step.Removed, gpu.UUID)
			}
		}
		steps = append(steps, step)
	})
	return left, steps, err
}

func (r *FilterRegistry) run(
	ctx context.Context, gpus []GPU, note func(filter GPUFilter, before, after []GPU),
) ([]GPU, error) {
	for _, filter := range r.list() {
		if len(gpus) == 0 {
			break
		}
		kept, err := filter.Filter(ctx, gpus)
		if err != nil {
			return nil, err
		}
		note(filter, gpus, kept)
		gpus = kept
	}
	return gpus, nil
}
