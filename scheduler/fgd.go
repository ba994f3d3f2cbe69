package scheduler

import (
	"cmp"
	"math"
	"slices"
)

// FGD is Fragmentation Gradient Descent as its authors' simulator runs it (Weng and others, "Beware
// of Fragmentation", USENIX ATC 2023). It is told the requests beforehand, counts a GPU's compute as
// its one dimension, and ignores host memory. Its cost is their whole score out of 100, negated.
type FGD struct {
	requests []Request
	// typical is valid only for the inventory that it was computed for.
	typical []fgdGroup
	of      *inventory
}

// fgdGroup is the typical requests that differ only in their CPU.
type fgdGroup struct {
	*demand
	// cpus is sorted. popularity is its prefix sum: the fraction of all typical requests that the first i entries make
	// up.
	cpus       []uint64
	popularity []float64
}

// NewFGD returns a scorer for a list of requests.
func NewFGD(requests []Request) *FGD {
	return &FGD{requests: slices.Clone(requests)}
}

func (*FGD) String() string { return "fgd" }

// chooseTypical keeps the commonest shapes, until they cover 95% of the requests.
func (f *FGD) chooseTypical(c *Cluster) {
	var all mix
	for _, r := range f.requests {
		r.Host.Memory = 0
		all.add(c.demand(r))
	}
	shapes := all.heaviestFirst()
	kept := 0
	covered := 0.0
	for ; covered < 0.95*float64(len(f.requests)); kept++ {
		covered += shapes[kept].weight
	}
	f.typical, f.of = nil, c.inventory
	slices.SortStableFunc(shapes[:kept], func(a, b shape) int { return cmp.Compare(a.Host.CPU, b.Host.CPU) })
	for _, s := range shapes[:kept] {
		if s.Count == 0 {
			continue // it can use no GPU anywhere
		}
		index := slices.IndexFunc(f.typical, func(g fgdGroup) bool {
			return g.Count == s.Count && slices.Equal(g.needs, s.needs)
		})
		if index < 0 {
			index = len(f.typical)
			f.typical = append(f.typical, fgdGroup{demand: s.demand, popularity: []float64{0}})
		}
		group := &f.typical[index]
		group.popularity = append(group.popularity, group.popularity[len(group.cpus)]+s.weight/covered)
		group.cpus = append(group.cpus, s.Host.CPU)
	}
}

// fragment returns the expected free capacity, in GPUs, that the next request cannot use.
func (f *FGD) fragment(cpu uint64, gpus []gpuState) float64 {
	var free, usable float64
	for _, state := range gpus {
		free += float64(state.free.compute)
	}
	for i := range f.typical {
		group := &f.typical[i]
		fitting, room := 0, uint64(0)
		for index := range gpus {
			if group.fits(&gpus[index]) {
				fitting, room = fitting+1, room+gpus[index].free.compute
			}
		}
		if fitting >= group.Count {
			served, _ := slices.BinarySearch(group.cpus, cpu+1)
			usable += group.popularity[served] * float64(room)
		}
	}
	return (free - usable) / WholeCompute
}

func (f *FGD) rater(c *Cluster, d *demand) rater {
	if f.of != c.inventory {
		f.chooseTypical(c)
	}
	var last *nodeState
	var before float64
	var after []gpuState
	return func(s *nodeState, indices []int) rating {
		if s != last {
			last, before = s, f.fragment(s.free.CPU, s.gpus)
		}
		after = after[:0]
		for index, state := range s.gpus {
			if slices.Contains(indices, index) {
				state.free = state.free.minus(d.needs[state.kind])
			}
			if state.free.compute > 0 {
				after = append(after, state)
			}
		}
		// The rounding matters: it leaves near-ties to the order of the nodes, which packs them.
		gain := before - f.fragment(s.free.CPU-d.Host.CPU, after)
		return rating{cost: -math.Floor(100 / (1 + math.Exp(-gain)))}
	}
}
