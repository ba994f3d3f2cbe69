package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// Decision is the answer to a request, with its reasons.
type Decision struct {
	// Placement is nil if the request fits nowhere.
	Placement *Placement `json:"placement"`
	Strategy  string     `json:"strategy"`
	// Steps are the filters that ran. They end with the first that left nothing.
	Steps []Step `json:"steps"`
	// Options are the ways to place the request, best first: each GPU that passed, or for a request
	// of several GPUs or of none, the best that each node can do.
	Options []Option `json:"options"`
}

// Option is one way to place a request. Options are ranked by the fewest models, then the fewest
// unlinked pairs, then the fewest NUMA nodes, then the lowest cost.
type Option struct {
	Placement
	Spread
	// Cost is in the scorer's own unit.
	Cost float64 `json:"cost"`
}

// String summarizes the decision in one line.
func (d Decision) String() string {
	var parts []string
	for _, step := range d.Steps {
		if len(step.Removed) > 0 {
			parts = append(parts, fmt.Sprintf("%s removed %d", step.Filter, len(step.Removed)))
		}
	}
	if d.Placement == nil {
		return "nothing fits: " + cmp.Or(strings.Join(parts, ", "), "there are no candidates")
	}
	where := "node " + d.Placement.Node
	for _, part := range d.Placement.GPUs {
		where += fmt.Sprintf(", GPU %d", part.Index)
	}
	choice := fmt.Sprintf("%s chose it from %d option(s) at a cost of %.4g",
		d.Strategy, len(d.Options), d.Options[0].Cost)
	return where + ": " + strings.Join(append(parts, choice), ", ")
}

// Decide finds the best placement for a request, and explains it. It reserves nothing: see [Cluster.Commit]. A request
// that fits nowhere is not an error.
func (c *Cluster) Decide(ctx context.Context, r Request) (Decision, error) {
	if err := r.validate(); err != nil {
		return Decision{}, err
	}
	d := c.demand(r)
	decision := Decision{Strategy: c.scorer.String()}
	var passed []candidate
	var err error
	if r.Count == 0 {
		passed, decision.Steps = c.filterNodes(d)
	} else {
		passed, decision.Steps, err = c.filterGPUs(ctx, d)
	}
	if err != nil {
		return Decision{}, err
	}

	search := c.search(d)
	var choices []choice
	unmatched := Step{Filter: "go together"}
	for _, one := range passed {
		found := search.all(one.state, one.indices)
		choices = append(choices, found...)
		if len(found) > 0 {
			unmatched.Left += len(one.indices)
			continue
		}
		for _, index := range one.indices {
			unmatched.Removed = append(unmatched.Removed, one.state.node.GPUs[index].UUID)
		}
	}
	if len(unmatched.Removed) > 0 {
		decision.Steps = append(decision.Steps, unmatched)
	}
	slices.SortStableFunc(choices, choice.compare)
	decision.Options = make([]Option, len(choices))
	for i, choice := range choices {
		decision.Options[i] = Option{c.placement(d, choice.state, choice.indices), choice.spread, choice.cost}
	}
	if len(choices) > 0 {
		decision.Placement = &decision.Options[0].Placement
	}
	return decision, nil
}

// candidate is a node with the indices of its GPUs that passed the filters.
type candidate struct {
	state   *nodeState
	indices []int
}

const hostFilterName = "host CPU and memory"

func (c *Cluster) filterNodes(d *demand) (passed []candidate, steps []Step) {
	step := Step{Filter: hostFilterName}
	for i := range c.nodes {
		if s := &c.nodes[i]; s.free.Holds(d.Host) {
			passed = append(passed, candidate{state: s})
		} else {
			step.Removed = append(step.Removed, s.node.Name)
		}
	}
	step.Left = len(passed)
	return passed, []Step{step}
}

func (c *Cluster) filterGPUs(ctx context.Context, d *demand) (passed []candidate, steps []Step, err error) {
	filters := NewFilterRegistry().With(NewPhaseFilter(PhaseRunning))
	if d.Vendor != "" {
		filters = filters.With(NewVendorFilter(d.Vendor))
	}
	if len(d.Models) > 0 {
		filters = filters.With(NewModelFilter(d.Models...))
	}
	filters = filters.With(d.Filters.list()...)
	filters = filters.With(Named("resources", Predicate(func(gpu GPU) bool { return d.fits(c.stateOf(gpu)) })))
	if d.Host != (Host{}) {
		filters = filters.With(Named(hostFilterName, Predicate(func(gpu GPU) bool {
			return c.nodes[c.byName[gpu.Node]].free.Holds(d.Host)
		})))
	}
	if d.Count > 1 {
		filters = filters.With(NewSameNodeFilter(d.Count))
	}
	gpus, steps, err := filters.Explain(ctx, c.gpus())
	for _, gpu := range gpus {
		s := &c.nodes[c.byName[gpu.Node]]
		if len(passed) == 0 || passed[len(passed)-1].state != s {
			passed = append(passed, candidate{state: s})
		}
		last := &passed[len(passed)-1]
		last.indices = append(last.indices, s.position(gpu.UUID))
	}
	return passed, steps, err
}

// Pick returns the Placement that [Cluster.Decide] would, and no explanation. That makes it many
// times faster on a large cluster, unless the request has Filters.
func (c *Cluster) Pick(ctx context.Context, r Request) (*Placement, error) {
	if len(r.Filters.list()) > 0 || r.validate() != nil {
		decision, err := c.Decide(ctx, r)
		return decision.Placement, err
	}
	d := c.demand(r)
	search := c.search(d)
	_, distinguishesIdentical := c.scorer.(identityAware)
	search.skipIdentical = !distinguishesIdentical && r.Together == nil
	tried := make([]bool, c.classes)
	var best choice
	var indices []int
	for i := range c.nodes {
		s := &c.nodes[i]
		if r.Count > 0 && !s.maxFree.holds(d.minNeed) || s.idle && tried[s.class] || !s.free.Holds(r.Host) {
			continue
		}
		if s.idle {
			tried[s.class] = search.skipIdentical
		}
		indices = indices[:0]
		for index := range s.gpus {
			if d.fits(&s.gpus[index]) {
				indices = append(indices, index)
			}
		}
		if len(indices) < r.Count {
			continue
		}
		if next, ok := search.best(s, indices); ok && (best.state == nil || next.compare(best) < 0) {
			next.indices = append(best.indices[:0], next.indices...)
			best = next
		}
	}
	if best.state == nil {
		return nil, nil
	}
	return new(c.placement(d, best.state, best.indices)), nil
}
