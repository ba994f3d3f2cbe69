package scheduler

import "slices"

// reserveWeight smooths scarcity: this fraction of all GPUs always counts as idle, so that prices do not swing when the
// last few are taken.
const reserveWeight = 0.03

// affinityGroup is the set of requests that can use only certain kinds of GPU.
type affinityGroup struct {
	kinds []int
	// demand is their fraction of the total demand.
	demand float64
}

// addAffinityDemand adds to the demand that is restricted to exactly these kinds.
func addAffinityDemand(groups []affinityGroup, kinds []int, demand float64) []affinityGroup {
	index := slices.IndexFunc(groups, func(b affinityGroup) bool { return slices.Equal(b.kinds, kinds) })
	if index < 0 {
		return append(groups, affinityGroup{kinds, demand})
	}
	groups[index].demand += demand
	return groups
}

// scarcities returns, for each kind, the demand that is restricted to it divided by its fraction of the idle GPUs.
// Unrestricted requests go to the least scarce kind, so that all kinds run out together.
func (c *Cluster) scarcities(groups []affinityGroup) []float64 {
	left := func(kind int) float64 { return float64(c.idleGPUs[kind]) + reserveWeight*float64(c.supply[kind]) }
	var all float64
	for kind := range c.kinds {
		all += left(kind)
	}
	scarcities := make([]float64, len(c.kinds))
	for _, b := range groups {
		var serving float64
		for _, kind := range b.kinds {
			serving += left(kind)
		}
		for _, kind := range b.kinds {
			scarcities[kind] += b.demand * all / serving
		}
	}
	return scarcities
}
