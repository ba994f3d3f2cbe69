package report

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/cli/billing"
	"github.com/prorata-gpu/prorata/internal/dashboard"
)

// swappingHost has a GPU of 20 shares of 1 GiB. Its swap region has 10, and two tenants whose limits add up to 16 GiB.
// The other 10 are reserved, unless they are ordinary.
func swappingHost(ordinary int) api.Status {
	const gib = 1 << 30
	gpu := api.Device{
		FreeShares: ordinary, FreeMemoryBytes: uint64(ordinary) * gib, FreeComputePercent: 5 * float64(ordinary),
		SwapUse: &api.DeviceSwap{
			FreeShares: 4, GrantedBytes: 16 * gib, ResidentBytes: 8 * gib, SwappedBytes: 5 * gib,
			SwappingPercent: 25, Thrashing: true,
		},
	}
	gpu.UUID, gpu.Model, gpu.MemoryBytes, gpu.Healthy = "GPU-0", "T4", 20*gib, true
	gpu.Sharing = device.Sharing{
		Resource: "nvidia/share", Shares: ordinary, ReservedShares: 10 - ordinary, ShareBytes: gib,
		Swap: device.SwapRegion{Resource: "nvidia/swap", Shares: 10, Offered: 20},
	}
	tenant := func(id string, swap api.GrantSwap, resident, swapped uint64) api.Grant {
		return api.Grant{ID: id, Swappable: true, Swap: &swap, Devices: []api.Holding{{
			UUID: gpu.UUID, MemoryBytes: 8 * gib, Shares: 4, ComputePercent: 20,
			MemoryUsedBytes: (resident + swapped) * gib,
			Swap: &api.HoldingSwap{
				GuaranteedBytes: 4 * gib, ResidentBytes: resident * gib, SwappedBytes: swapped * gib,
			},
		}}}
	}
	return api.Status{
		Devices: []api.Device{gpu}, SwapMemory: &api.HostSwap{LimitBytes: 20 * gib, UsedBytes: 5 * gib},
		Grants: []api.Grant{
			tenant("busy", api.GrantSwap{State: api.SwapResident}, 7, 0),
			tenant("idle", api.GrantSwap{State: api.SwapOut, SwapIns: 3, WaitSeconds: 2.5}, 1, 5),
		},
	}
}

// printed returns what write prints, with a single space between columns.
func printed(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var text, squeezed strings.Builder
	if err := write(&text); err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(text.String()) {
		squeezed.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
	}
	return squeezed.String()
}

// checkText takes what must be in a text, and with a leading "!" what must not.
func checkText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if part, unwanted := strings.CutPrefix(part, "!"); strings.Contains(text, part) == unwanted {
			t.Errorf("whether %q is there: %v, in\n%s", part, unwanted, text)
		}
	}
}

func TestStatusOfASwappingHost(t *testing.T) {
	checkText(t, printed(t, func(w io.Writer) error { return Status(w, swappingHost(10)) }),
		"0 nvidia/swap 4 of 20 10 GiB 16 GiB 8 GiB 5 GiB 25%, thrashing\n", "5 GiB of 20 GiB in use",
		"idle 0 swapped-out 1 GiB 5 GiB 3 2.5 s")
	checkText(t, printed(t, func(w io.Writer) error { return Status(w, swappingHost(0)) }),
		"T4 - only swappable - healthy")

	plain := api.Status{Devices: make([]api.Device, 1), Grants: []api.Grant{{Devices: make([]api.Holding, 1)}}}
	checkText(t, strings.ToLower(printed(t, func(w io.Writer) error { return Status(w, plain) })), "grant", "!swap")
}

func TestTopDrawsASwapRegionByResidentMemory(t *testing.T) {
	top := func(ordinary int) string {
		return printed(t, func(w io.Writer) error {
			lines := Top(dashboard.FromStatus(swappingHost(ordinary)), 12, false)
			_, err := io.WriteString(w, strings.Join(lines, "\n"))
			return err
		})
	}
	const region = "Swap region: 8 GiB of 10 GiB resident, 16 GiB granted, 4 of 20 shares free (thrashing)\n" +
		"[aaaaaaab..]\n"
	checkText(t, top(10), "10 of 10 shares free\n[..........]\n"+region, "b idle 8 GiB swapped-out 1 GiB 5 GiB 3 2.5 s")
	checkText(t, top(0), "0 T4 only swappable shares\n"+region, "!not shared")
}

var swappableTerms = api.Terms{
	Model: "T4", Shares: 4, DeviceShares: 20, ShareBytes: 1 << 30, CostPerHour: 10, SwapFactor: 2, SwapRegionShares: 10,
}

func TestExplainSaysWhenSwappingSlowedATenant(t *testing.T) {
	explain := func(life time.Duration, swap api.SwapHistory, use api.Use) string {
		story := api.Story{
			Tenant: api.Tenant{Program: "python"}, Created: time.Unix(0, 0), Ended: time.Unix(0, 0).Add(life),
			Swap:    swap,
			Devices: []api.StoryDevice{{Terms: swappableTerms, MemoryBytes: 8 << 30, Use: use}},
		}
		return printed(t, func(w io.Writer) error { return Histories(w, []api.Story{story}) })
	}
	const slowed = "Swapping slowed this tenant down."
	checkText(t, explain(time.Minute, api.SwapHistory{SwapIns: 30, SwapOuts: 31, WaitSeconds: 15}, api.Use{}),
		"8 swappable share(s), charged as 4", "31 swap-out(s) and 30 swap-in(s)", slowed,
		"waited 15.0 s for GPU memory, which is 25% of its 1m0s", "about 0.5 s for each", "leave out --swappable")
	checkText(t, explain(24*time.Hour, api.SwapHistory{SwapIns: 2, WaitSeconds: 12}, api.Use{}), slowed)
	checkText(t, explain(24*time.Hour, api.SwapHistory{SwapIns: 30, WaitSeconds: 12}, api.Use{}), "!"+slowed)
	checkText(t, explain(time.Minute, api.SwapHistory{}, api.Use{}), "never swapped out", "!"+slowed)
	checkText(t, explain(time.Minute, api.SwapHistory{}, api.Use{Refusals: 1, NeededMemoryBytes: 15 << 30}),
		"the swap region is too small", "Try 18 GiB")
}

func TestUsageSaysWhatSwappableTenantsAreChargedFor(t *testing.T) {
	ordinary := api.Record{Job: "server", Held: time.Hour, Terms: swappableTerms}
	ordinary.SwapFactor, ordinary.SwapRegionShares = 0, 0
	records := []api.Record{ordinary, {Job: "notebook", Held: 2 * time.Hour, Terms: swappableTerms}}
	usage := func(write func(io.Writer, billing.Report) error, records []api.Record) string {
		return printed(t, func(w io.Writer) error { return write(w, billing.Summarize(records, []string{"job"})) })
	}
	checkText(t, usage(Usage, records), "notebook 8.00 0.40 0.00 4.00 16.00 8.00\n",
		"total 12.00 0.60 0.00 6.00 16.00 8.00\n", "charged for its guaranteed part", "notebook T4 8 swappable")
	checkText(t, usage(UsageCSV, records), "cost,swappable_share_hours,swappable_charged_share_hours\n",
		"notebook,8,0.4,0,4,16,8\n", "server,4,0.2,0,2,0,0\n")
	checkText(t, strings.ToLower(usage(Usage, records[:1])+usage(UsageCSV, records[:1])), "server,4,0.2,0,2\n", "!swap")
}
