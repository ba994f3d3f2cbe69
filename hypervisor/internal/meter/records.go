package meter

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// Once a day has maxRecords, new tenants share the records of the job overflowJob. No time is lost.
const (
	maxRecords  = 5000
	overflowJob = "(others)"
)

// name is what a tenant keeps through restarts and new allocations.
type name struct{ namespace, job, task string }

func nameOf(t api.Tenant) name { return name{t.Namespace, t.Workload(), t.Part()} }

type key struct {
	name
	meta  string
	terms api.Terms
}

func keyOf(r api.Record) key {
	k := key{name: name{r.Namespace, r.Job, r.Task}, terms: r.Terms}
	if len(r.Meta) > 0 {
		k.meta = fmt.Sprintf("%q", r.Meta)
	}
	return k
}

type day map[key]*api.Record

func (d day) list() []api.Record {
	records := make([]api.Record, 0, len(d))
	for _, r := range d {
		records = append(records, *r)
	}
	slices.SortFunc(records, func(a, b api.Record) int { return cmp.Compare(a.ID, b.ID) })
	return records
}

func dateOf(moment time.Time) string { return moment.UTC().Format(time.DateOnly) }

// charge books the time since a grant was last charged, day by day, and the use to the last of those days.
func (m *Meter) charge(l *life, terms api.Terms, now time.Time, use api.Use) {
	if terms.DeviceShares == 0 {
		return
	}
	for from := latest(l.Charged, now.Add(-m.options.Retention)); ; {
		record, midnight := m.record(from, l, terms), from.Truncate(24*time.Hour).Add(24*time.Hour)
		if !now.After(midnight) {
			record.Held += max(now.Sub(from), 0) // the clock may have been set back
			record.Add(use)
			return
		}
		record.Held, from = record.Held+midnight.Sub(from), midnight
	}
}

func (m *Meter) record(moment time.Time, l *life, terms api.Terms) *api.Record {
	date := dateOf(moment)
	if m.days[date] == nil {
		// A day is in its own file already only if the clock has been set back.
		var filed dayFile
		m.read(m.dayPath(date), &filed)
		m.days[date] = day{}
		m.adopt(filed.Records)
	}
	records, n := m.days[date], nameOf(l.Tenant)
	record := api.Record{Host: m.options.Host, Day: date, Namespace: n.namespace, Job: n.job, Task: n.task, Meta: l.Meta, Terms: terms}
	k := keyOf(record)
	if records[k] == nil && len(records) >= maxRecords {
		record.Namespace, record.Job, record.Task, record.Meta = "", overflowJob, "", nil
		k = keyOf(record)
	}
	if records[k] == nil {
		record.ID = fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%s %s %#v", m.series, date, k)))
		records[k] = new(record)
	}
	return records[k]
}

func (m *Meter) adopt(records []api.Record) {
	for _, r := range records {
		if m.days[r.Day] == nil {
			m.days[r.Day] = day{}
		}
		m.days[r.Day][keyOf(r)] = &r
	}
}
