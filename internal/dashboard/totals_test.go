package dashboard

import (
	"fmt"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

func TestTheCostPerHourSaysWhomItLeavesOut(t *testing.T) {
	priced := Row{Summary: grantsummary.Summary{CostPerHour: new(1.5)}}
	ended := priced
	ended.Ended = time.Unix(1, 0)
	got := totalsOf(Snapshot{Rows: []Row{priced, priced, ended, {}, {Aggregate: true, Members: 3}}})
	if *got.CostPerHour != 3 || got.UnknownCost != 4 || got.Active != 6 || got.Unnamed != 3 {
		t.Errorf("got %+v, with a cost of %v", got, *got.CostPerHour)
	}
	if got := totalsOf(Snapshot{Rows: []Row{ended, {}}}); got.CostPerHour != nil || got.UnknownCost != 1 {
		t.Errorf("with only an ended tenant's price, got %+v", got)
	}
}

func TestOutagesCountGPUsAndReachTheirTenants(t *testing.T) {
	s := Snapshot{Devices: []Device{
		{ID: "gpu", Unhealthy: "unhealthy", Cordon: "cordoned"},
		{ID: "half", Count: 2, Unhealthy: "unhealthy", UnhealthyCount: 1},
		{ID: "all", Count: 2, Unhealthy: "unhealthy", UnhealthyCount: 2},
		{ID: "silent", Count: 2, Offline: "the hypervisor is not responding"},
	}}
	for _, dev := range s.Devices {
		s.Rows = append(s.Rows, Row{ID: dev.ID, DeviceIDs: []string{dev.ID}})
	}
	view := new(History).overview(s, time.Now())
	got := fmt.Sprint(view.Totals.Unhealthy, view.Totals.Cordoned, view.Totals.Offline)
	for _, row := range view.Tenants {
		got += fmt.Sprint(" ", row.Conditions)
	}
	if want := "4 1 2 [{device_unhealthy critical}] [] [{device_unhealthy critical}] [{offline notice}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestResolvePlurals(t *testing.T) {
	if got := resolvePlurals("1 share(s), 21 share(s)"); got != "1 share, 21 shares" {
		t.Errorf("got %q", got)
	}
}
