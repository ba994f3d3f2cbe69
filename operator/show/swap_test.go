package show

import (
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

func TestAClustersSwapping(t *testing.T) {
	const gib = 1 << 30
	region := grantsummary.SwapRegion{Shares: 20, Free: 4, SizeBytes: 10 * gib, GrantedBytes: 16 * gib}
	measured := region
	measured.Measured, measured.HostMemory = true, api.HostSwap{LimitBytes: 40 * gib, UsedBytes: gib}
	tenant := func(name string, swap grantsummary.Swap) teamview.Tenant {
		return teamview.Tenant{Row: dashboard.Row{Name: name, Summary: grantsummary.Summary{Swap: &swap}}}
	}
	status := teamview.Status{Tenants: []teamview.Tenant{
		tenant("ml/idle", grantsummary.Swap{
			Shares: 8, State: api.SwapOut, SwapHistory: api.SwapHistory{SwapIns: 3, WaitSeconds: 2},
			HoldingSwap: api.HoldingSwap{GuaranteedBytes: 4 * gib, ResidentBytes: gib, SwappedBytes: 5 * gib},
		}),
		tenant("ml/unreported", grantsummary.Swap{Shares: 8}),
	}}
	const idle = "swapped-out 1 GiB 5 GiB 3 2.0 s ml/idle"
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	if top := squeeze(strings.Join(Top(status, 80, false), " ")); !strings.Contains(top, idle) {
		t.Errorf("top without node:read lacks %q: %s", idle, top)
	}

	status.Devices = []dashboard.Device{
		{ID: "1/a", Node: "n1", Swap: measured}, {ID: "1/b", Node: "n1", Swap: measured},
		{ID: "2/c", Node: "n2", Swap: measured}, {ID: "3/d", Node: "n3", Swap: region},
	}
	var out strings.Builder
	if err := Status(&out, status); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"n3 4 of 20 10 GiB 16 GiB ? ? ?", "2 GiB of 80 GiB in use", "8 swappable", idle, "? ? ? ? ? ml/unreported",
	} {
		if !strings.Contains(squeeze(out.String()), want) {
			t.Errorf("%q is not in:\n%s", want, &out)
		}
	}
}
