package accounting

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// Once a day has maxRecords, new tenants share the records of the job overflowJob. No time is lost.
const (
	maxRecords  = 5000
	overflowJob = "(others)"
)

// tenantName is what a tenant keeps through restarts and new allocations.
type tenantName struct{ namespace, job, task string }

func nameOf(t api.Tenant) tenantName { return tenantName{t.Namespace, t.Workload(), t.Part()} }

// parentOf returns the tenant with its job replaced by the periodic or parameterized job that launched it, if one did.
func parentOf(t api.Tenant) api.Tenant {
	t.Job = cmp.Or(nomadkeys.RootJob(t.Job), t.Job)
	return t
}

// recordKey identifies a record within its day.
type recordKey struct {
	tenantName
	meta  string
	terms api.Terms
}

func keyOf(r api.Record) recordKey {
	key := recordKey{tenantName: tenantName{r.Namespace, r.Job, r.Task}, terms: r.Terms}
	if len(r.Meta) > 0 {
		key.meta = fmt.Sprintf("%q", r.Meta)
	}
	return key
}

// recordIDFormat is part of the stored format, and must never change: exports are merged by ID, and a record that
// a crash has lost must get the same ID again. It only looks like Go.
const recordIDFormat = `%s %s meter.key{name:meter.name{namespace:%q, job:%q, task:%q}, meta:%q, ` +
	`terms:api.Terms{UUID:%q, Model:%q, Shares:%#v, DeviceShares:%d, ShareBytes:%#x, CostPerHour:%#v}}`

func recordID(series, date string, k recordKey) string {
	t := k.terms
	text := fmt.Appendf(nil, recordIDFormat, series, date, k.namespace, k.job, k.task, k.meta,
		t.UUID, t.Model, t.Shares, t.DeviceShares, t.ShareBytes, t.CostPerHour)
	if t.IsSwappable() {
		text = fmt.Appendf(text, " swap %#v %d", t.SwapFactor, t.SwapRegionShares)
	}
	return fmt.Sprintf("%.12x", sha256.Sum256(text))
}

type day map[recordKey]*api.Record

func (d day) list() []api.Record {
	records := make([]api.Record, 0, len(d))
	for _, r := range d {
		records = append(records, *r)
	}
	slices.SortFunc(records, func(a, b api.Record) int { return cmp.Compare(a.ID, b.ID) })
	return records
}

func dateOf(moment time.Time) string { return moment.UTC().Format(time.DateOnly) }

// charge adds a span of time to the records of its days, and the usage to the last of them. It returns the time that
// it charged. Time from before the host booted is not charged: no tenant ran while it was off, and the clock may have
// been changed meanwhile.
func (m *Meter) charge(story api.Story, d api.StoryDevice, from, to time.Time, use api.Use) time.Duration {
	if d.DeviceShares == 0 {
		return 0
	}
	if from.Before(to) {
		from = latest(from, to.Add(-m.retention), m.clock.bootTime)
	}
	held := max(to.Sub(from), 0)
	for {
		record, midnight := m.record(from, story, d.Terms), from.Truncate(24*time.Hour).Add(24*time.Hour)
		record.Requested = d.Requested
		if !to.After(midnight) {
			record.Held += max(to.Sub(from), 0)
			record.Add(use)
			return held
		}
		record.Held += midnight.Sub(from)
		from = midnight
	}
}

// addCharge adds the price of some time, on its current terms, to a grant's own totals.
func addCharge(d *api.StoryDevice, held time.Duration) {
	if d.DeviceShares > 0 {
		record := api.Record{Terms: d.Terms, Held: held}
		d.ShareHours += record.ShareHours()
		d.Cost += record.Cost()
	}
}

// fillInCharges estimates the totals of a grant that was saved by a release that kept none, from its last terms.
func fillInCharges(story api.Story, until time.Time) {
	for i, d := range story.Devices {
		if d.ShareHours == 0 {
			addCharge(&story.Devices[i], max(until.Sub(story.Created), 0))
		}
	}
}

// record returns a tenant's record for the day of a moment, and creates it if necessary. The children of one job share
// their parent's records, however many there are.
func (m *Meter) record(moment time.Time, story api.Story, terms api.Terms) *api.Record {
	date := dateOf(moment)
	if m.days[date] == nil {
		// A day is in its own file already only if the clock has been set back.
		m.days[date] = day{}
		var filed dayFile
		if m.loadOrSetAside(m.dayPath(date), &filed) {
			m.adopt(filed.Records)
		}
	}
	records, name := m.days[date], nameOf(parentOf(story.Tenant))
	record := api.Record{
		Host: m.host, Day: date, Terms: terms,
		Namespace: name.namespace, Job: name.job, Task: name.task, Meta: story.Meta,
	}
	key := keyOf(record)
	if records[key] == nil && len(records) >= maxRecords {
		record.Namespace, record.Job, record.Task, record.Meta = "", overflowJob, "", nil
		key = keyOf(record)
	}
	if records[key] == nil {
		record.ID = recordID(m.series, date, key)
		records[key] = new(record)
	}
	return records[key]
}

func (m *Meter) adopt(records []api.Record) {
	for _, r := range records {
		if m.days[r.Day] == nil {
			m.days[r.Day] = day{}
		}
		m.days[r.Day][keyOf(r)] = &r
	}
}
