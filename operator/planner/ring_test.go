package planner

import (
	"fmt"
	"slices"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/scheduler"
)

// The operator sees only each chip's ring number. For every count that the hardware allows, it must still accept
// exactly the sets that the hypervisor does.
func TestTheRingRuleAgreesWithTheHypervisors(t *testing.T) {
	const chips = 8
	for size, counts := range map[int][]int{2: {2, 4, 6, 8}, 4: {2, 4, 8}, 8: {2, 3, 4, 5, 6, 7, 8}} {
		var groups []attributes
		for i := range chips {
			groups = append(groups, attributes{"shares": 1, "share_memory": 1000, "ring": i / size})
		}
		s := &scoring{capacity: newCapacity(idle(node("a0", groups...)), nil)}
		for set := range 1 << chips {
			var gpus []scheduler.GPU
			var devices []device.Device
			for i := range chips {
				if set>>i&1 == 1 {
					gpus = append(gpus, scheduler.GPU{Node: "a0", UUID: fmt.Sprint("a0/", i)})
					ring := &device.Ring{ID: i / size, Size: size, Counts: counts}
					devices = append(devices, device.Device{Ring: ring})
				}
			}
			if !slices.Contains(counts, len(gpus)) {
				continue
			}
			_, err := device.Together(devices, len(devices))
			if got := s.ringAllows(gpus); got != (err == nil) {
				t.Fatalf("rings of %d, chips %08b: the operator says %v, and the hypervisor %v", size, set, got, err)
			}
		}
	}
}
