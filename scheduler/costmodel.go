package scheduler

// costModel is what the mix of requests means for one kind of GPU. It is all tables, so the time that
// rating takes does not depend on the mix.
type costModel struct {
	scale
	gaps        *gapTable
	cpu, memory hostTable
	// sets has, by a node's number of idle GPUs, how many of them requests for several could use, each
	// counted by its part of the demand.
	sets [65]float64
}

// scale turns amounts into parts of a GPU. perVRAM is zero for a kind that has only compute.
type scale struct{ perVRAM, perCompute float64 }

func scaleOf(capacity Resource) scale {
	s := scale{perCompute: 1 / float64(capacity.Compute)}
	if capacity.VRAM > 0 {
		s.perVRAM = 1 / float64(capacity.VRAM)
	}
	return s
}

// parts returns the smaller and the larger of an amount's two parts of a GPU.
func (s scale) parts(a amount) (smaller, larger float64) {
	compute := float64(a.compute) * s.perCompute
	if s.perVRAM == 0 {
		return compute, compute
	}
	vram := float64(a.vram) * s.perVRAM
	return min(compute, vram), max(compute, vram)
}

// part returns the mean of an amount's two parts of a GPU.
func (s scale) part(a amount) float64 {
	smaller, larger := s.parts(a)
	return (smaller + larger) / 2
}

// value returns how much of a GPU is free, and how much of it requests are likely to use.
func (o *costModel) value(a amount) (free, usable float64) {
	smaller, larger := o.parts(a)
	return (smaller + larger) / 2, o.gaps[int(smaller*gapSteps+0.5)]
}

// risk is the GPU that a node's CPU and memory may strand, less what its idle sets are worth.
func (o *costModel) risk(host Host, s freeSummary) float64 {
	if s.usable < 1e-9 {
		return 0
	}
	stranded := o.cpu.stranded(host.CPU, s.usable) + o.memory.stranded(host.Memory, s.usable)
	return s.usable*min(stranded, 1) - setWeight*o.sets[min(s.idle, len(o.sets)-1)]
}

// sample is a shape as one kind of GPU meets it.
type sample struct {
	// weight is its arrivals for each GPU that could serve it.
	weight float64
	count  int
	// size is its larger part of each GPU.
	size float64
	host Host
}

func (s sample) gpus() float64 { return s.size * float64(s.count) }

// buildCostModels returns an outlook for each kind, and the bonds. It takes each shape's arrivals to spread
// evenly over the GPUs that could serve it.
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

// A hostTable reaches to hostRange times what the mean GPU's worth of requests takes.
const hostSteps, hostRange = 256, 8

// hostTable says what a shortage of one host resource does. Its entries are parts of the demand.
type hostTable struct {
	stepsPerUnit float64
	// blocked has, by what is free, the single-GPU requests that need more.
	blocked [hostSteps + 1]float64
	// starved has, by what is free for each GPU, the GPU left over when requests of one shape have
	// taken it all.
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

// stranded returns the part of a node's usable GPU that is at risk with so much free.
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
