package hypervisor

import (
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
)

func TestAMIGComputeInstanceIsNotLimitedInTheWholeLayout(t *testing.T) {
	instance := device.Device{UUID: "MIG-a", MemoryBytes: 10 << 30, MIG: &device.MIG{SharesMemory: true}}
	for layout, wantUnlimited := range map[string]bool{device.LayoutWhole: true, device.LayoutDevice: false} {
		offer := must(device.Policy{Rules: []device.Rule{{Layout: layout, Shares: 1}}}.Offer(instance))
		c := candidate{Entry: monitor.Entry{Offer: offer}}
		if got := c.holding(api.Request{Shares: 1}).Whole; got != wantUnlimited {
			t.Errorf("in the %s layout, unlimited is %v", layout, got)
		}
		if c.holding(api.Request{MemoryBytes: 1 << 30}).Whole {
			t.Errorf("in the %s layout, a part of the instance is not limited", layout)
		}
	}
}
