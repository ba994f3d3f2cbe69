package scheduler

import (
	"cmp"
	"slices"
)

// maxSets bounds the sets that are tried on one node. It allows every set of sixteen devices.
const maxSets = 1 << 14

// Spread says how far apart the GPUs of a placement are. It is zero for fewer than two.
type Spread struct {
	// Models is the number of different models among them.
	Models int `json:"models,omitempty"`
	// UnlinkedPairs is how many pairs of them have no fast link.
	UnlinkedPairs int `json:"unlinked_pairs,omitempty"`
	// NUMANodes is the number of NUMA nodes that they span. All unknown nodes count as one.
	NUMANodes int `json:"numa_nodes,omitempty"`
}

func (s Spread) compare(other Spread) int {
	return cmp.Or(cmp.Compare(s.Models, other.Models), cmp.Compare(s.UnlinkedPairs, other.UnlinkedPairs),
		cmp.Compare(s.NUMANodes, other.NUMANodes))
}

func numaOf(gpu GPU) int {
	if gpu.NUMANode == nil {
		return -1
	}
	return *gpu.NUMANode
}

// spreadWith returns the spread of a set after one more GPU has joined it.
func (s *nodeState) spreadWith(spread Spread, set []int, index int) Spread {
	gpu := &s.node.GPUs[index]
	newModel := 1
	newNUMA := 1
	for _, member := range set {
		other := &s.node.GPUs[member]
		if !gpu.LinkedTo(*other) {
			spread.UnlinkedPairs++
		}
		if gpu.Model == other.Model {
			newModel = 0
		}
		if numaOf(*gpu) == numaOf(*other) {
			newNUMA = 0
		}
	}
	spread.Models, spread.NUMANodes = spread.Models+newModel, spread.NUMANodes+newNUMA
	return spread
}

// idleNeighbours counts the idle GPUs close to one. A link outweighs any number of NUMA neighbours.
func (x *search) idleNeighbours(s *nodeState, index int) (count int) {
	gpu := &s.node.GPUs[index]
	for i, state := range s.gpus {
		if i == index || !state.idle {
			continue
		}
		if gpu.LinkedTo(s.node.GPUs[i]) {
			count += len(s.gpus)
		}
		if numaOf(*gpu) == numaOf(s.node.GPUs[i]) {
			count++
		}
	}
	return count
}

// bestSet returns the best-connected set of GPUs that the request allows, and among those the one whose GPUs rate best
// on their own.
func (x *search) bestSet(s *nodeState, indices []int) (choice, bool) {
	sets := setSearch{search: x, state: s, budget: maxSets}
	for _, single := range x.ranked(s, indices) {
		sets.order = append(sets.order, single.indices[0])
	}
	if s.hasTopology && len(indices) > 16 {
		sets.grow() // the search may run out of budget before it finds a good set
	}
	sets.extend(make([]int, 0, x.demand.Count), Spread{}, 0)
	if sets.found == nil {
		return choice{}, false
	}
	slices.Sort(sets.found)
	return choice{state: s, indices: sets.found, spread: sets.spread, rating: x.rate(s, sets.found)}, true
}

// setSearch is a branch-and-bound search over the subsets of a node's GPUs.
type setSearch struct {
	*search
	state  *nodeState
	order  []int
	budget int
	found  []int
	spread Spread
}

func (t *setSearch) extend(set []int, spread Spread, from int) {
	if len(set) == t.demand.Count {
		t.budget--
		t.consider(set, spread)
		return
	}
	for i := from; i <= len(t.order)-(t.demand.Count-len(set)) && t.budget > 0; i++ {
		if t.found != nil && !t.state.hasTopology {
			return // all sets are alike
		}
		if wider := t.state.spreadWith(spread, set, t.order[i]); t.improves(wider) {
			t.extend(append(set, t.order[i]), wider, i+1)
		} else {
			t.budget--
		}
	}
}

// grow seeds the search greedily: from each GPU, it builds a set by repeatedly adding the closest neighbour.
func (t *setSearch) grow() {
	for _, seed := range t.order {
		set, spread := []int{seed}, Spread{Models: 1, NUMANodes: 1}
		for len(set) < t.demand.Count {
			rest := slices.DeleteFunc(slices.Clone(t.order), func(index int) bool {
				return slices.Contains(set, index)
			})
			next := slices.MinFunc(rest, func(a, b int) int {
				return t.state.spreadWith(spread, set, a).compare(t.state.spreadWith(spread, set, b))
			})
			set, spread = append(set, next), t.state.spreadWith(spread, set, next)
		}
		t.consider(set, spread)
	}
}

func (t *setSearch) improves(spread Spread) bool {
	return t.found == nil || spread.compare(t.spread) < 0
}

func (t *setSearch) consider(set []int, spread Spread) {
	if !t.improves(spread) {
		return
	}
	if t.demand.Together != nil {
		var gpus []GPU
		for _, index := range slices.Sorted(slices.Values(set)) {
			gpus = append(gpus, t.gpu(t.state, index))
		}
		if !t.demand.Together(gpus) {
			return
		}
	}
	t.found, t.spread = slices.Clone(set), spread
}
