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
	// typical is in the terms of one inventory.
	typical []fgdGroup
	of      *inventory
}

// fgdGroup is the typical requests that differ only in their CPU.
type fgdGroup struct {
	*demand
	// cpus ascend, and popularity[i] is the part of all typical requests that the first i of them are.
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
	shapes, kept, covered := all.heaviestFirst(), 0, 0.0
	for ; covered < 0.95*float64(len(f.requests)); kept++ {
		covered += shapes[kept].weight
	}
	f.typical, f.of = nil, c.inventory
	slices.SortStableFunc(shapes[:kept], func(a, b shape) int { return cmp.Compare(a.Host.CPU, b.Host.CPU) })
	for _, s := range shapes[:kept] {
		if s.Count == 0 {
			continue // it can use no GPU anywhere
		}
		at := slices.IndexFunc(f.typical, func(g fgdGroup) bool { return g.Count == s.Count && slices.Equal(g.needs, s.needs) })
		if at < 0 {
			at, f.typical = len(f.typical), append(f.typical, fgdGroup{demand: s.demand, popularity: []float64{0}})
		}
		group := &f.typical[at]
		group.popularity = append(group.popularity, group.popularity[len(group.cpus)]+s.weight/covered)
		group.cpus = append(group.cpus, s.Host.CPU)
	}
}

// fragment returns the free GPU that the next request is expected to be unable to use, in GPUs.
func (f *FGD) fragment(cpu uint64, cards []card) float64 {
	var free, usable float64
	for _, card := range cards {
		free += float64(card.free.compute)
	}
	for i := range f.typical {
		group := &f.typical[i]
		fitting, room := 0, uint64(0)
		for at := range cards {
			if group.fits(&cards[at]) {
				fitting, room = fitting+1, room+cards[at].free.compute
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
	var last *site
	var before float64
	var after []card
	return func(s *site, cards []int) rating {
		if s != last {
			last, before = s, f.fragment(s.free.CPU, s.cards)
		}
		after = after[:0]
		for at, card := range s.cards {
			if slices.Contains(cards, at) {
				card.free = card.free.minus(d.needs[card.kind])
			}
			if card.free.compute > 0 {
				after = append(after, card)
			}
		}
		// The rounding matters: it leaves near-ties to the order of the nodes, which packs them.
		gain := before - f.fragment(s.free.CPU-d.Host.CPU, after)
		return rating{cost: -math.Floor(100 / (1 + math.Exp(-gain)))}
	}
}
