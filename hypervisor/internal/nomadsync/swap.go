package nomadsync

import (
	"fmt"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
)

// checkSwappableAlone refuses a task that has a swappable device block beside another block of prorata's. Its stub
// would refuse the grants, but only once the task had started.
func checkSwappableAlone(blocks []api.Block, devices inventory.Devices) error {
	var grants int
	var swapResource string
	for _, block := range blocks {
		offer, ok := offerOf(block.ShareID, devices)
		if ok {
			grants++
		}
		if offer.Swappable {
			swapResource = offer.Resource
		}
	}
	if swapResource == "" || grants == 1 {
		return nil
	}
	return fmt.Errorf("a task with a block of %s can have no other device block for GPUs, but this one has %d in all; "+
		"keep one, or move the others to tasks of their own", swapResource, grants)
}
