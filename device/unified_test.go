package device_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/device"
)

func TestAGPUWithUnifiedMemoryIsOnlyOfferedWhole(t *testing.T) {
	gpu := device.Device{Vendor: "nvidia", Model: "NVIDIA GB10", MemoryBytes: 128 << 30, UnifiedMemory: true}
	offer, err := device.Policy{}.Offer(gpu)
	warnings := device.Policy{}.Warnings([]device.Device{gpu})
	if err != nil || offer.Shares != 0 || !strings.Contains(fmt.Sprint(warnings), "layout: whole") {
		t.Errorf("by default: got %+v, %v, %q", offer.Sharing, err, warnings)
	}
	whole := device.Policy{Rules: []device.Rule{{Layout: device.LayoutWhole}}}
	offer, err = whole.Offer(gpu)
	if warnings := whole.Warnings([]device.Device{gpu}); err != nil || !offer.Whole || len(warnings) > 0 {
		t.Errorf("in the whole layout: got %+v, %v, %q", offer.Sharing, err, warnings)
	}
}
