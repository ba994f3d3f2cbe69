package scheduler

import "slices"

// The weights of a placement's cost, in GPUs. docs/placement.md says how they were chosen.
const (
	// starvedWeight is for GPU that a node lacks the CPU or memory to fill with requests of one shape,
	// and blockedWeight for GPU on a node that cannot take even one.
	starvedWeight, blockedWeight = 0.13, 0.6
	// scarceWeight is for taking a kind of GPU that other requests are bound to.
	scarceWeight = 0.8
	// setWeight is for breaking up idle GPUs that a request for several could have had.
	// Too few for it count a little too, so that nodes drain.
	setWeight, partSetWeight = 0.1, 0.4
	// Cutting into an idle GPU costs more, the fewer are left and the less is known of what will come.
	cutWeight, lastIdleWeight = 0.03, 2.0
	// These settle near-ties for the tightest GPU, the fullest node and the earliest node. As
	// tenants leave, that lets the others drain.
	tightWeight = 0.15
	fullWeight  = 0.008
	earlyWeight = 0.03
)

const (
	// The mix is studied again when arrivals have grown by half, or by maxInterval.
	maxInterval = 1000
	// halfLife is the number of arrivals after which one counts for half.
	halfLife  = 5000
	maxShapes = 2048
)

// FragmentationAware places a request where it costs later requests least. It learns what those are
// like from the arrivals so far, and knows nothing beforehand. Its cost is about the GPUs that the
// placement will leave unusable, and is negative where it puts waste to use.
//
// It is not safe for concurrent use.
type FragmentationAware struct {
	// seen is in terms of kinds, as are the outlooks, which are nil when they are due to be made again.
	seen       mix
	kinds      []GPU
	costModels []costModel
	groups     []affinityGroup

	arrivals, arrivalsAtRebuild int
}

// NewFragmentationAware returns a scorer that has seen no requests.
func NewFragmentationAware() *FragmentationAware { return &FragmentationAware{} }

func (*FragmentationAware) String() string { return "fragmentation-aware" }

// rebase puts what has been learnt in a cluster's terms, if its GPUs are not those of the last.
func (f *FragmentationAware) rebase(c *Cluster) {
	if !slices.EqualFunc(f.kinds, c.kinds, sameKind) {
		f.seen = f.seen.in(c)
		f.kinds = c.kinds
		f.costModels = nil
	}
}

func (f *FragmentationAware) observe(c *Cluster, d *demand) {
	if d.minNeed == impossible {
		return // no GPU could be of use to it
	}
	f.rebase(c)
	f.seen.add(d)
	f.arrivals++
	if fresh := f.arrivals - f.arrivalsAtRebuild; fresh >= min(f.arrivalsAtRebuild/2, maxInterval) {
		f.seen.decay(float64(fresh)/halfLife, maxShapes)
		f.arrivalsAtRebuild, f.costModels = f.arrivals, nil
	}
}

// freeSummary is what a site's running cards have free, in GPUs.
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
		// The host serves all its cards. Where they differ, the first speaks for it.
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
				if freeAfter > 0.01 { // not merely what is lost in rounding
					cost += cut * max(1, perSmallest*float64(c.kinds[state.kind].Capacity.VRAM))
				}
			}
		}
		return rating{cost: cost + host.risk(s.free.minus(d.Host), after) - risk + fullWeight*after.free}
	}
}

// perSmallestIdle returns one over the memory of the smallest idle GPU that would do. Cutting into a
// larger one costs in proportion, since only it can serve a large request that has not been seen yet.
// It is zero for a request that takes the same part of any GPU, and so gets more of a larger one.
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
