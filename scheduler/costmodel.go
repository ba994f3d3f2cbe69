package scheduler

// costModel prices free capacity on one kind of GPU, given the observed mix of requests. It consists of lookup tables,
// so the time to rate a placement does not depend on the size of the mix.
type costModel struct {
	scale
	gaps        *gapTable
	cpu, memory hostTable
	// sets is indexed by a node's number of idle GPUs. It holds how many of them multi-GPU requests could use, weighted
	// by those requests' fraction of the demand.
	sets [65]float64
}

// scale converts amounts to fractions of a GPU. perVRAM is zero for a kind that has only compute.
type scale struct{ perVRAM, perCompute float64 }

func scaleOf(capacity Resource) scale {
	s := scale{perCompute: 1 / float64(capacity.Compute)}
	if capacity.VRAM > 0 {
		s.perVRAM = 1 / float64(capacity.VRAM)
	}
	return s
}

// parts returns the smaller and the larger of an amount's memory and compute fractions.
func (s scale) parts(a amount) (smaller, larger float64) {
	compute := float64(a.compute) * s.perCompute
	if s.perVRAM == 0 {
		return compute, compute
	}
	vram := float64(a.vram) * s.perVRAM
	return min(compute, vram), max(compute, vram)
}

// part returns the mean of an amount's memory and compute fractions.
func (s scale) part(a amount) float64 {
	smaller, larger := s.parts(a)
	return (smaller + larger) / 2
}

// value returns the fraction of a GPU that is free, and the fraction that future requests are likely to use.
func (o *costModel) value(a amount) (free, usable float64) {
	smaller, larger := o.parts(a)
	return (smaller + larger) / 2, o.gaps[int(smaller*gapSteps+0.5)]
}

// risk is the GPU capacity that a node may strand for lack of CPU or memory, less the value of its sets of idle GPUs.
func (o *costModel) risk(host Host, s freeSummary) float64 {
	if s.usable < 1e-9 {
		return 0
	}
	stranded := o.cpu.stranded(host.CPU, s.usable) + o.memory.stranded(host.Memory, s.usable)
	return s.usable*min(stranded, 1) - setWeight*o.sets[min(s.idle, len(o.sets)-1)]
}

// sample is a request shape, normalized for one kind of GPU.
type sample struct {
	// weight is the shape's arrivals per GPU that could serve it.
	weight float64
	count  int
	// size is the larger of its memory and compute fractions of each GPU.
	size float64
	host Host
}

func (s sample) gpus() float64 { return s.size * float64(s.count) }

// buildCostModels returns a cost model for each kind of GPU, and the affinity groups. It assumes that each shape's
// arrivals spread evenly over the GPUs that could serve it.
func buildCostModels(c *Cluster, shapes []shape) (costModels []costModel, groups []affinityGroup) {
	costModels = make([]costModel, len(c.kinds))
	samples := make([][]sample, len(c.kinds))
	var total float64
	for _, shape := range shapes {
		var kinds []int
		var serving, demand float64
		for kind, need := range shape.needs {
			if need != impossible {
				kinds = append(kinds, kind)
				serving += float64(c.supply[kind])
			}
		}
		for _, kind := range kinds {
			_, size := c.scales[kind].parts(shape.needs[kind])
			s := sample{shape.weight / serving, shape.Count, max(size, 1e-6), shape.Host}
			samples[kind] = append(samples[kind], s)
			demand += s.weight * s.gpus() * float64(c.supply[kind])
		}
		total += demand
		if len(kinds) > 0 && len(kinds) < len(c.kinds) {
			groups = addAffinityDemand(groups, kinds, demand)
		}
	}
	for i := range groups {
		groups[i].demand /= total
	}

	solved := map[histogram]*gapTable{}
	for kind := range costModels {
		o, sizes := &costModels[kind], histogramOf(samples[kind])
		if solved[sizes] == nil {
			solved[sizes] = priceGaps(&sizes)
		}
		o.scale, o.gaps = c.scales[kind], solved[sizes]
		o.buildHostTables(samples[kind])
	}
	return costModels, groups
}

func (o *costModel) buildHostTables(samples []sample) {
	var demand float64
	for _, s := range samples {
		demand += s.weight * s.gpus()
	}
	o.cpu.fill(samples, demand, func(h Host) uint64 { return h.CPU })
	o.memory.fill(samples, demand, func(h Host) uint64 { return h.Memory })
	for _, s := range samples {
		for idle := 0; s.count > 1 && idle < len(o.sets); idle++ {
			over := float64(idle % s.count)
			usable := float64(idle) - over + partSetWeight*over*over/float64(s.count)
			o.sets[idle] += s.weight * s.gpus() / demand * usable
		}
	}
}

// A hostTable has hostSteps buckets, which cover hostRange times the mean host demand per GPU.
const hostSteps, hostRange = 256, 8

// hostTable models a shortage of one host resource. Its entries are fractions of the demand.
type hostTable struct {
	stepsPerUnit float64
	// blocked is indexed by the free amount, and holds the single-GPU demand that needs more than that.
	blocked [hostSteps + 1]float64
	// starved is indexed by the free amount per GPU, and holds the GPU capacity left over once requests of one shape
	// have used up the resource.
	starved [hostSteps + 2]float64
}

func (t *hostTable) fill(samples []sample, demand float64, of func(Host) uint64) {
	var need float64
	for _, s := range samples {
		need += s.weight * float64(of(s.host))
	}
	if need == 0 {
		return
	}
	t.stepsPerUnit = hostSteps / hostRange * demand / need
	for _, s := range samples {
		weight, steps := s.weight*s.gpus()/demand, float64(of(s.host))*t.stepsPerUnit
		for i := 0; s.count == 1 && i < hostSteps && float64(i)+0.5 < steps; i++ {
			t.blocked[i] += weight
		}
		perGPU := steps / s.gpus()
		for i, slope := 0, weight/perGPU; i < hostSteps && float64(i) < perGPU; i++ {
			t.starved[i] += weight - slope*float64(i)
		}
	}
}

// stranded returns the fraction of a node's usable GPU capacity that may be stranded, given the free amount of the
// resource.
func (t *hostTable) stranded(free uint64, usable float64) float64 {
	steps := float64(free) * t.stepsPerUnit
	var risk float64
	if steps < hostSteps {
		risk = blockedWeight * t.blocked[int(steps)]
	}
	if perGPU := steps / usable; perGPU < hostSteps {
		i := int(perGPU)
		risk += starvedWeight * (t.starved[i] + (perGPU-float64(i))*(t.starved[i+1]-t.starved[i]))
	}
	return risk
}
