package hypervisor

import (
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/scheduler"
)

func TestARequestBySharesPrefersSharedDevices(t *testing.T) {
	policy := device.Policy{Rules: []device.Rule{{Models: []string{"T4"}, Layout: device.LayoutWhole}, {Shares: 100}}}
	var entries []monitor.Entry
	for i, model := range []string{"T4", "H100"} {
		d := device.Device{UUID: model, Index: i, Vendor: "nvidia", Model: model, MemoryBytes: uint64(16+64*i) << 30}
		entry := monitor.Entry{Offer: must(policy.Offer(d))}
		entry.Healthy = true
		entries = append(entries, entry)
	}
	for name, c := range map[string]struct {
		selector api.Selector
		granted  map[string]device.Amount
		want     string
	}{
		"both idle":          {want: "H100"},
		"the H100 is full":   {granted: map[string]device.Amount{"H100": entries[1].Capacity()}, want: "T4"},
		"the T4 is named":    {selector: api.Selector{Use: []string{"T4"}}, want: "T4"},
		"its model is named": {selector: api.Selector{Model: "T4"}, want: "T4"},
	} {
		request := api.Request{Shares: 1, Selector: c.selector}
		for _, scorer := range []scheduler.Scorer{scheduler.NewFragmentationAware(), scheduler.ScorerOf(scheduler.CompactFirst{})} {
			decision, err := deviceList(candidates(entries, c.granted)).decide(t.Context(), request, scorer)
			if err != nil || decision.Placement.GPUs[0].UUID != c.want {
				t.Errorf("%s: got %v (%v), want %s", name, decision, err, c.want)
			}
		}
	}
}

func TestABadCordonReasonNamesItsCause(t *testing.T) {
	for reason, want := range map[string]string{
		"a\u202eb": "U+202E", "a\nb": "line break", strings.Repeat("x", 121): "121 bytes",
	} {
		if err := validateReason(reason); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", reason, err, want)
		}
	}
	if err := validateReason("Lüfter defekt"); err != nil {
		t.Error(err)
	}
}
