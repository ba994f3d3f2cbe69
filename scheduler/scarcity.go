package scheduler

import "slices"

// reserveWeight is the part of all GPUs that counts as idle even when none is, so that the last few
// do not make prices swing.
const reserveWeight = 0.03

// affinityGroup is the requests that can use only some kinds of GPU.
type affinityGroup struct {
	kinds []int
	// demand is their part of all that is asked for.
	demand float64
}

// addAffinityDemand adds to the demand for just these kinds.
func addAffinityDemand(groups []affinityGroup, kinds []int, demand float64) []affinityGroup {
	index := slices.IndexFunc(groups, func(b affinityGroup) bool { return slices.Equal(b.kinds, kinds) })
	if index < 0 {
		return append(groups, affinityGroup{kinds, demand})
	}
	groups[index].demand += demand
	return groups
}

// scarcities returns for each kind the demand that is bound to it, over its part of the idle GPUs.
// Requests that can go anywhere go where that is least, so the kinds run out together.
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
