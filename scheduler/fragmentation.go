package scheduler

import "slices"

// The weights of a placement's cost, in GPUs. docs/reference/placement.md says how they were chosen.
const (
	// starvedWeight prices GPU capacity that a node lacks the CPU or memory to fill with requests of one shape.
	// blockedWeight prices capacity on a node that cannot take even one such request.
	starvedWeight, blockedWeight = 0.13, 0.6
	// scarceWeight prices taking a kind of GPU that other requests are restricted to.
	scarceWeight = 0.8
	// setWeight prices breaking up a set of idle GPUs that a multi-GPU request could use. partSetWeight gives an
	// incomplete set some value too, so that nodes drain.
	setWeight, partSetWeight = 0.1, 0.4
	// Splitting an idle GPU costs more when few idle GPUs are left, or when few requests have been observed.
	cutWeight, lastIdleWeight = 0.03, 2.0
	// These break near-ties in favour of the tightest GPU, the fullest node and the earliest node, so that the others
	// drain as tenants leave.
	tightWeight = 0.15
	fullWeight  = 0.008
	earlyWeight = 0.03
)

const (
	// The cost models are rebuilt when the arrivals have grown by half, or by maxInterval.
	maxInterval = 1000
	// halfLife is the number of arrivals after which an observation has half its weight.
	halfLife  = 5000
	maxShapes = 2048
)

// FragmentationAware is online bin packing that minimizes the expected fragmentation. It learns the distribution of
// requests from the arrivals so far, and needs no prior. Its cost is roughly the GPUs that the placement will leave
// unusable, and is negative where the placement uses capacity that would have been wasted.
//
// It is not safe for concurrent use.
type FragmentationAware struct {
	// seen and costModels are indexed by the GPU kinds in kinds. costModels is nil when it must be rebuilt.
	seen       mix
	kinds      []GPU
	costModels []costModel
	groups     []affinityGroup

	arrivals, arrivalsAtRebuild int
}

// NewFragmentationAware returns a scorer that has seen no requests.
func NewFragmentationAware() *FragmentationAware { return &FragmentationAware{} }

func (*FragmentationAware) String() string { return "fragmentation-aware" }

// rebase converts the learned mix to a cluster's GPU kinds, if they differ from the previous cluster's.
func (f *FragmentationAware) rebase(c *Cluster) {
	if !slices.EqualFunc(f.kinds, c.kinds, sameKind) {
		f.seen = f.seen.in(c)
		f.kinds = c.kinds
		f.costModels = nil
	}
}

func (f *FragmentationAware) observe(c *Cluster, d *demand) {
	if d.minNeed == impossible {
		return // no GPU can serve it
	}
	f.rebase(c)
	f.seen.add(d)
	f.arrivals++
	if fresh := f.arrivals - f.arrivalsAtRebuild; fresh >= min(f.arrivalsAtRebuild/2, maxInterval) {
		f.seen.decay(float64(fresh)/halfLife, maxShapes)
		f.arrivalsAtRebuild, f.costModels = f.arrivals, nil
	}
}

// freeSummary is the free capacity of a node's running GPUs, in GPUs.
type freeSummary struct {
	free, usable float64
	idle         int
}

func (f *FragmentationAware) rater(c *Cluster, d *demand) rater {
	f.rebase(c)
	if f.costModels == nil {
		f.costModels, f.groups = buildCostModels(c, f.seen.shapes)
	}
	scarcities, idle := c.scarcities(f.groups), 0
	for _, count := range c.idleGPUs {
		idle += count
	}
	cut := cutWeight + lastIdleWeight/float64(max(min(idle, f.arrivals), 1))
	perSmallest := c.perSmallestIdle(d)
	early := earlyWeight / float64(len(c.nodes))
	var last *nodeState
	var before freeSummary
	var risk float64
	return func(s *nodeState, indices []int) rating {
		if len(s.gpus) == 0 {
			return rating{}
		}
		// All of a node's GPUs share its CPU and memory. If they differ in kind, the first one's cost model is used.
		host := &f.costModels[s.gpus[0].kind]
		if s != last {
			last, before = s, f.freeSummary(s)
			risk = host.risk(s.free, before)
		}
		after, cost := before, early*float64(s.order)
		for _, index := range indices {
			state := &s.gpus[index]
			o := &f.costModels[state.kind]
			freeBefore, usableBefore := o.value(state.free)
			freeAfter, usableAfter := o.value(state.free.minus(d.needs[state.kind]))
			taken, lost := freeBefore-freeAfter, usableBefore-usableAfter
			after.free, after.usable = after.free-taken, after.usable-lost
			cost += lost - taken + scarceWeight*scarcities[state.kind]*taken + tightWeight*freeAfter
			if state.idle {
				after.idle--
				if freeAfter > 0.01 { // more than a rounding remainder
					cost += cut * max(1, perSmallest*float64(c.kinds[state.kind].Capacity.VRAM))
				}
			}
		}
		return rating{cost: cost + host.risk(s.free.minus(d.Host), after) - risk + fullWeight*after.free}
	}
}

// perSmallestIdle returns the reciprocal of the memory of the smallest idle GPU that could serve a request. Splitting a
// larger GPU costs proportionally more, since only it could serve a large future request. The result is zero for a
// request that takes the same fraction of any GPU, and so gets more from a larger one.
func (c *Cluster) perSmallestIdle(d *demand) (per float64) {
	minPart, maxPart := 1.0, 0.0
	for kind, need := range d.needs {
		if need != impossible && c.idleGPUs[kind] > 0 {
			part := float64(need.vram) * c.scales[kind].perVRAM
			minPart = min(minPart, part)
			maxPart = max(maxPart, part)
			per = max(per, c.scales[kind].perVRAM)
		}
	}
	if maxPart <= minPart*1.01 { // shares are rounded
		return 0
	}
	return per
}

func (f *FragmentationAware) freeSummary(s *nodeState) freeSummary {
	total := freeSummary{idle: int(s.idleGPUs)}
	for i := range s.gpus {
		if state := &s.gpus[i]; state.running {
			free, usable := f.costModels[state.kind].value(state.free)
			total.free, total.usable = total.free+free, total.usable+usable
		}
	}
	return total
}
