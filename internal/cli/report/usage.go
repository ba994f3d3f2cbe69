package report

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/cli/billing"
)

// Usage prints a report's sums and its advice as tables.
func Usage(w io.Writer, r billing.Report) error {
	var page Page
	if len(r.Rows) == 0 {
		page.Row("There are no usage records for this period.")
		return page.Write(w)
	}
	row := func(name func(field string) string, values ...any) {
		var cells []any
		for _, field := range r.By {
			cells = append(cells, name(field))
		}
		page.Row(append(cells, values...)...)
	}
	values := func(s billing.Sum) (cells []any) {
		for _, value := range figures(r, s) {
			cells = append(cells, fmt.Sprintf("%.2f", value))
		}
		return cells
	}
	titles := []any{"SHARE-HOURS", "DEVICE-HOURS", "BUSY HOURS", "COST"}
	if hasSwappable(r) {
		titles = append(titles, "SWAPPABLE SHARE-HOURS", "CHARGED AS")
	}
	row(strings.ToUpper, titles...)
	for _, each := range r.Rows {
		row(func(field string) string { return cmp.Or(each.Group[field], "-") }, values(each.Sum)...)
	}
	if len(r.By) > 0 {
		totalLabel := func(field string) string {
			if field == r.By[0] {
				return "total"
			}
			return ""
		}
		row(totalLabel, values(r.Total)...)
	}
	if hasSwappable(r) {
		page.Row("A swappable tenant is charged for its guaranteed part: its memory limit divided by the swap factor.")
	}

	page.Row()
	page.Row("TASK", "MODEL", "SHARES", "PEAK MEMORY", "PEAK COMPUTE", "RECOMMENDED")
	for _, a := range r.Advice {
		size := a.Size()
		if a.RecommendedSize == (api.Size{}) {
			size = fmt.Sprint(a.Recommended) // the SHARES column is beside it
		}
		shares := fmt.Sprint(tenths(a.Shares))
		if a.Swappable {
			shares += " swappable"
		}
		page.Row(api.Tenant{Namespace: a.Namespace, Job: a.Job, Task: a.Task}, a.Model, shares,
			peakMemory(a.Use), percent(a.PeakComputePercent), recommendation(a, size))
	}
	page.warnings(r.Warnings)
	return page.Write(w)
}

// hasSwappable reports whether a report has the columns for swappable tenants.
func hasSwappable(r billing.Report) bool { return r.Total.SwappableShareHours > 0 }

// figures returns the columns of one of a report's sums.
func figures(r billing.Report, s billing.Sum) []float64 {
	values := []float64{s.ShareHours, s.DeviceHours, s.BusyHours, s.Cost}
	if hasSwappable(r) {
		values = append(values, s.SwappableShareHours, s.SwappableChargedShareHours)
	}
	return values
}

func recommendation(a billing.Advice, size string) string {
	switch {
	case a.ExceedsDevice:
		return "a larger GPU: " + a.Reason
	case a.Recommended > 0:
		return size + ": " + a.Reason
	}
	return a.Reason
}

func percent(value float64) string { return fmt.Sprint(tenths(value), "%") }

// UsageCSV prints a report's rows.
func UsageCSV(w io.Writer, r billing.Report) error {
	lines := [][]string{append(append([]string{}, r.By...), "share_hours", "device_hours", "busy_hours", "cost")}
	if hasSwappable(r) {
		lines[0] = append(lines[0], "swappable_share_hours", "swappable_charged_share_hours")
	}
	for _, row := range r.Rows {
		var cells []string
		for _, field := range r.By {
			cells = append(cells, row.Group[field])
		}
		for _, value := range figures(r, row.Sum) {
			cells = append(cells, strconv.FormatFloat(math.Round(value*1e6)/1e6, 'f', -1, 64))
		}
		lines = append(lines, cells)
	}
	return escape.WriteCSV(w, lines)
}
