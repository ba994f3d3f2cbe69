package planner

import (
	"fmt"
	"slices"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// swapType is the type of swappable shares under the default resource name.
const swapType = "swap"

// IsSwappable reports whether a device block's name is for swappable shares. swaps is [cluster.Snapshot.Swaps].
func IsSwappable(swaps []cluster.GroupID, name string) bool {
	want := groupID(name)
	return want.Type == swapType || isAmong(want, swaps)
}

// CheckSwappableAlone refuses a task that has a swappable device block beside another block for GPUs. The stub swaps
// all of a process's memory or none, and serves one swappable grant.
func CheckSwappableAlone(snapshot *cluster.Snapshot, blocks []*nomad.RequestedDevice) error {
	at := slices.IndexFunc(blocks, func(b *nomad.RequestedDevice) bool { return IsSwappable(snapshot.Swaps, b.Name) })
	if at < 0 {
		return nil
	}
	for i, other := range blocks {
		if i != at && IsAccelerator(snapshot, other.Name) {
			return fmt.Errorf("device %.60q is swappable, so it must be the task's only device block for GPUs, but "+
				"the task also has device %.60q; keep one, or move the other to a task of its own",
				blocks[at].Name, other.Name)
		}
	}
	return nil
}

// regionConstraint keeps a count of swappable shares off the GPUs whose swap region is too small for it. Nomad alone
// would accept any count up to the shares on offer.
func regionConstraint(count int) *nomad.Constraint {
	return attributeConstraint(nomadkeys.MaxShares, ">=", count)
}

// swapConstraints are what a class of swappable shares adds to [gpuClass.constraints].
func (k *gpuClass) swapConstraints(size jobspec.Size) []*nomad.Constraint {
	all := []*nomad.Constraint{regionConstraint(k.count)}
	if size.TFLOPS > 0 {
		factor := strconv.FormatFloat(k.Offer().Swap.Factor(), 'f', -1, 64)
		all = append(all, attributeConstraint(nomadkeys.SwapFactor, "<=", factor))
	}
	return all
}

func noRegionError(block jobspec.Block, size jobspec.Size, shares int, largest jobspec.Size) error {
	const fix = "request less, or use guaranteed shares"
	if size == (jobspec.Size{}) {
		return fmt.Errorf("no GPU's swap region can hold %d shares; the largest holds %d (%s), so %s",
			block.Count, shares, bytesize.Format(largest.MemoryBytes), fix)
	}
	return fmt.Errorf("no GPU's swap region gives one task %s; the largest gives %s, so %s", size, largest, fix)
}
