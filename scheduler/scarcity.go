package scheduler

import "slices"

// reserveWeight is the part of all GPUs that counts as idle even when none is, so that the last few
// do not make prices swing.
const reserveWeight = 0.03

// bond is the requests that can use only some kinds of GPU.
type bond struct {
	kinds []int
	// demand is their part of all that is asked for.
	demand float64
}

// bind adds to the demand for just these kinds.
func bind(bonds []bond, kinds []int, demand float64) []bond {
	at := slices.IndexFunc(bonds, func(b bond) bool { return slices.Equal(b.kinds, kinds) })
	if at < 0 {
		return append(bonds, bond{kinds, demand})
	}
	bonds[at].demand += demand
	return bonds
}

// scarcities returns for each kind the demand that is bound to it, over its part of the idle GPUs.
// Requests that can go anywhere go where that is least, so the kinds run out together.
func (c *Cluster) scarcities(bonds []bond) []float64 {
	left := func(kind int) float64 { return float64(c.idleCards[kind]) + reserveWeight*float64(c.supply[kind]) }
	var all float64
	for kind := range c.kinds {
		all += left(kind)
	}
	scarcities := make([]float64, len(c.kinds))
	for _, b := range bonds {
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
