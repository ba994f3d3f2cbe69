package placement_test

import (
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
	"github.com/prorata-gpu/prorata/scheduler"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// hostOf returns a host whose devices are all healthy and idle.
func hostOf(policy device.Policy, devices ...device.Device) (host placement.Host) {
	for _, d := range devices {
		offer := must(policy.Offer(d))
		offer.Healthy = true
		host.Offers = append(host.Offers, offer)
	}
	return host
}

func TestARequestBySharesPrefersSharedDevices(t *testing.T) {
	host := hostOf(
		device.Policy{Rules: []device.Rule{{Models: []string{"T4"}, Layout: device.LayoutWhole}, {Shares: 100}}},
		device.Device{UUID: "T4", Index: 0, Vendor: "nvidia", Model: "T4", MemoryBytes: 16 << 30},
		device.Device{UUID: "H100", Index: 1, Vendor: "nvidia", Model: "H100", MemoryBytes: 80 << 30},
	)
	full := ledger.Grant{Holdings: []ledger.Holding{{UUID: "H100", Amount: host.Offers[1].Capacity()}}}
	for name, c := range map[string]struct {
		selector api.Selector
		grants   []ledger.Grant
		want     string
	}{
		"both idle":          {want: "H100"},
		"the H100 is full":   {grants: []ledger.Grant{full}, want: "T4"},
		"the T4 is named":    {selector: api.Selector{Use: []string{"T4"}}, want: "T4"},
		"its model is named": {selector: api.Selector{Model: "T4"}, want: "T4"},
	} {
		host.Grants = c.grants
		request := must(placement.Resolve(api.Request{Shares: 1, Selector: c.selector}, host.Offers))
		for _, scorer := range []scheduler.Scorer{
			scheduler.NewFragmentationAware(), scheduler.ScorerOf(scheduler.CompactFirst{}),
		} {
			result, err := host.Place(t.Context(), request, scorer)
			if err != nil || result.Holdings[0].UUID != c.want {
				t.Errorf("%s: got %v (%v), want %s", name, result.Decision, err, c.want)
			}
		}
	}
}

func TestAMIGComputeInstanceIsNotLimitedInTheWholeLayout(t *testing.T) {
	instance := device.Device{UUID: "MIG-a", MemoryBytes: 10 << 30, MIG: &device.MIG{SharesMemory: true}}
	for layout, wantUnlimited := range map[string]bool{device.LayoutWhole: true, device.LayoutDevice: false} {
		host := hostOf(device.Policy{Rules: []device.Rule{{Layout: layout, Shares: 1}}}, instance)
		isUnlimited := func(r api.Request) bool {
			request := must(placement.Resolve(r, host.Offers))
			return must(host.Place(t.Context(), request, scheduler.NewFragmentationAware())).Holdings[0].Whole
		}
		if got := isUnlimited(api.Request{Shares: 1}); got != wantUnlimited {
			t.Errorf("in the %s layout, unlimited is %v", layout, got)
		}
		if isUnlimited(api.Request{MemoryBytes: 1 << 30}) {
			t.Errorf("in the %s layout, a part of the instance is not limited", layout)
		}
	}
}
