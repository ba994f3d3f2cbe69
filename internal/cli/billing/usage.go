// Package billing sums the usage records of one host or of many for chargeback, and recommends a size for each
// task.
package billing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/internal/rightsize"
)

// Merge keeps the latest copy of each record. A hypervisor changes only a record's time and usage, so copies that
// differ in anything else are an error: the totals would depend on their order.
func Merge(records []api.Record) ([]api.Record, error) {
	latest := map[string]api.Record{}
	for _, r := range records {
		other, ok := latest[r.ID]
		if ok && !sameSubject(r, other) {
			return nil, fmt.Errorf("two records have the id %.40q, and differ in their day, task, device or price; "+
				"remove the one that was edited", r.ID)
		}
		if !ok || r.Held >= other.Held {
			latest[r.ID] = r
		}
	}
	merged := slices.AppendSeq([]api.Record{}, maps.Values(latest))
	slices.SortFunc(merged, func(a, b api.Record) int {
		return cmp.Or(cmp.Compare(a.Day, b.Day), cmp.Compare(a.ID, b.ID))
	})
	return merged, nil
}

func sameSubject(a, b api.Record) bool {
	return a.Day == b.Day && a.Terms == b.Terms &&
		a.Namespace == b.Namespace && a.Job == b.Job && a.Task == b.Task && maps.Equal(a.Meta, b.Meta)
}

// Report is what `prorata usage` prints.
type Report struct {
	By []string `json:"by"`
	// Rows are sorted by cost, highest first.
	Rows   []Row    `json:"rows"`
	Total  Sum      `json:"total"`
	Advice []Advice `json:"advice"`
	// Warnings describe data that is missing from the totals.
	Warnings []string `json:"warnings,omitempty"`
}

// Sum is the total of some records.
type Sum struct {
	ShareHours float64 `json:"share_hours"`
	// DeviceHours are comparable across devices with different numbers of shares. BusyHours are the part that was used.
	DeviceHours float64 `json:"device_hours"`
	BusyHours   float64 `json:"busy_hours"`
	Cost        float64 `json:"cost"`
	// SwappableShareHours are what swappable tenants reserved, at their full size. SwappableChargedShareHours are the
	// guaranteed part of those, which is all that the figures above include.
	SwappableShareHours        float64 `json:"swappable_share_hours,omitempty"`
	SwappableChargedShareHours float64 `json:"swappable_charged_share_hours,omitempty"`
}

func (s *Sum) add(r api.Record) {
	s.ShareHours += r.ShareHours()
	s.DeviceHours += r.ShareHours() / float64(r.DeviceShares)
	s.BusyHours += r.BusySeconds / 3600
	s.Cost += r.Cost()
	if r.IsSwappable() {
		s.SwappableShareHours += r.FullShares() * r.Held.Hours()
		s.SwappableChargedShareHours += r.ShareHours()
	}
}

// Row is the sum of a group.
type Row struct {
	// Group has a value for each of the report's By.
	Group map[string]string `json:"group"`
	Sum
}

// Advice is the recommended size of one task.
type Advice = rightsize.Advice

func valueOf(r api.Record, field string) (value string, known bool) {
	if key, ok := strings.CutPrefix(field, "meta."); ok {
		return r.Meta[key], key != ""
	}
	fields := map[string]string{
		"namespace": r.Namespace,
		"job":       r.Job,
		"task":      r.Task,
		"host":      r.Host,
		"model":     r.Model,
		"day":       r.Day,
	}
	value, known = fields[field]
	return value, known
}

// CheckFields reports a field by which records cannot be grouped.
func CheckFields(by []string) error {
	for _, field := range by {
		if _, known := valueOf(api.Record{}, field); !known {
			return fmt.Errorf("cannot group by %q; choose from namespace, job, task, host, model, day and meta.KEY",
				field)
		}
	}
	return nil
}

// Summarize groups records by fields that [CheckFields] has passed. A periodic or dispatched job counts as its parent.
func Summarize(records []api.Record, by []string) Report {
	records = underParents(records)
	report := Report{By: by, Rows: []Row{}, Advice: advise(records)}
	rows := map[string]*Row{}
	unpriced := map[string]bool{}
	for _, r := range records {
		group := map[string]string{}
		for _, field := range by {
			group[field], _ = valueOf(r, field)
		}
		key := fmt.Sprintf("%q", group)
		if rows[key] == nil {
			rows[key] = &Row{Group: group}
		}
		rows[key].add(r)
		report.Total.add(r)
		if r.CostPerHour == 0 {
			unpriced[r.Model] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		report.Rows = append(report.Rows, *rows[key])
	}
	slices.SortStableFunc(report.Rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.Cost, a.Cost), cmp.Compare(b.DeviceHours, a.DeviceHours))
	})
	for _, model := range slices.Sorted(maps.Keys(unpriced)) {
		report.Warnings = append(report.Warnings,
			model+" had no costPerHour in the GPU catalogue, so its cost is 0; set one in the gpuInfoConfig file")
	}
	for _, field := range by {
		key, isMeta := strings.CutPrefix(field, "meta.")
		if isMeta && !slices.ContainsFunc(records, func(r api.Record) bool { return r.Meta[key] != "" }) {
			report.Warnings = append(report.Warnings,
				fmt.Sprintf("no record has %s; a host records only the keys in its usage.metaKeys", field))
		}
	}
	return report
}

// underParents renames the jobs in the records of hosts that keep each child apart. It leaves its argument unchanged.
func underParents(records []api.Record) []api.Record {
	isChild := func(r api.Record) bool { return strings.Contains(r.Job, "/") }
	if !slices.ContainsFunc(records, isChild) {
		return records
	}
	records = slices.Clone(records)
	for i, r := range records {
		if isChild(r) {
			records[i].Job = cmp.Or(nomadkeys.RootJob(r.Job), r.Job)
		}
	}
	return records
}

func advise(records []api.Record) []Advice {
	byTask := map[string][]api.Record{}
	for _, r := range records {
		key := fmt.Sprintf("%q %q %q %q %d", r.Namespace, r.Job, r.Task, r.Model, r.DeviceShares)
		byTask[key] = append(byTask[key], r)
	}
	advice := []Advice{}
	for _, key := range slices.Sorted(maps.Keys(byTask)) {
		advice = append(advice, rightsize.Advise(byTask[key]))
	}
	return advice
}
