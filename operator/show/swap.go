package show

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

// addSwapRegions adds a table of the cluster's swap regions, if it has any, and a blank line.
func addSwapRegions(page *report.Page, snapshot dashboard.Snapshot) {
	if !slices.ContainsFunc(snapshot.Devices, func(d dashboard.Device) bool { return d.HasSwapRegion() }) {
		return
	}
	page.Row(append([]any{"NODE", "DEVICE"}, report.SwapRegionTitles()...)...)
	for _, d := range snapshot.Devices {
		if d.HasSwapRegion() {
			page.Row(append([]any{d.Node, d.Label}, report.SwapRegionCells(d.Swap)...)...)
		}
	}
	if hosts := snapshot.SwapMemory(); hosts.LimitBytes > 0 {
		page.Row(report.SwapMemory(hosts))
	}
	page.Row()
}

// addSwappableTenants adds a blank line and a table of the swappable tenants, if there are any.
func addSwappableTenants(page *report.Page, tenants []teamview.Tenant) {
	if !slices.ContainsFunc(tenants, func(t teamview.Tenant) bool { return t.Swap != nil }) {
		return
	}
	page.Row()
	page.Row(slices.Concat([]any{"ALLOC", "NODE", "DEVICE"}, report.SwapTitles(), []any{"TENANT"})...)
	for _, t := range tenants {
		if t.Swap != nil {
			where := []any{fmt.Sprintf("%.8s", t.Allocation), t.Node, cmp.Or(strings.Join(t.Devices, ", "), "-")}
			page.Row(slices.Concat(where, report.SwapCells(*t.Swap), []any{t.Name})...)
		}
	}
}

// sharesOf gives a tenant's size as its job asks for it.
func sharesOf(t teamview.Tenant) string {
	if t.Swap != nil {
		return fmt.Sprint(tenths(t.Swap.Shares), " swappable")
	}
	return fmt.Sprint(tenths(t.Shares))
}
