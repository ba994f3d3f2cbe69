package cluster

import (
	"strconv"
	"strings"
)

// Worth says what a group's instances count as under a quota: so many of them are a device, which is a fraction of a
// GPU or an NPU. The fraction is zero for other hardware, and less than one for a MIG instance. The two groups of a
// device with a swap region divide it between them, so a swappable share counts as 1/factor of a guaranteed one.
func (g *Group) Worth() (instances int, fraction float64) {
	switch {
	case g.Shared():
		instances = g.Shares
	case len(g.UUIDs) > 0 || g.Type == "gpu" || g.Type == "npu":
		instances = 1
	default:
		return 1, 0
	}
	fraction = g.partOfGPU()
	if g.Swappable {
		fraction *= float64(g.SwapShares) / float64(g.GuaranteedShares+g.SwapShares)
	} else if g.SwapShares > 0 {
		fraction *= float64(g.GuaranteedShares) / float64(g.GuaranteedShares+g.SwapShares)
	}
	return instances, fraction
}

// partOfGPU returns how much of a physical GPU one of the group's devices is.
func (g *Group) partOfGPU() float64 {
	// A profile such as 3g.40gb starts with its number of compute slices.
	digits, _, _ := strings.Cut(g.MIGProfile, "g.")
	slices, err := strconv.Atoi(digits)
	switch {
	case err != nil:
		return 1
	case strings.HasSuffix(g.Model, "A30"):
		return float64(slices) / 4
	}
	return float64(slices) / 7
}

// ModelName returns the model of a group of any plugin. Others than prorata's use it as the group's name.
func (g *Group) ModelName() string {
	if g.Model == "" {
		return g.Name
	}
	return g.Model
}
