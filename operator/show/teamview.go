package show

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

// Status writes a cluster's devices, if the token may see them, and its tenants and waiting jobs.
func Status(w io.Writer, status teamview.Status) error {
	var page report.Page
	if len(status.Devices) > 0 {
		page.Row("NODE", "DEVICE", "MODEL", "FREE SHARES", "FREE MEMORY", "BUSY", "HEALTH")
		for _, d := range status.Devices {
			busy := "-"
			if d.Busy != nil {
				busy = fmt.Sprint(*d.Busy, "%")
			}
			shares, memory := fmt.Sprintf("%d of %d", d.Free, d.Shares), bytesize.Format(d.FreeMemoryBytes)
			if d.Shares == 0 && d.HasSwapRegion() {
				shares, memory = report.OnlySwappable, "-"
			}
			page.Row(d.Node, d.Label, d.Model, shares, memory, busy, cmp.Or(d.Offline, d.Outage(), "healthy"))
		}
		page.Row()
		addSwapRegions(&page, status.Snapshot)
	}
	addTenants(&page, status)
	addSwappableTenants(&page, status.Tenants)

	addQueue(&page, status)

	warnings := slices.Clone(status.Notes)
	for _, t := range status.Tenants {
		for _, warning := range t.Warnings {
			warnings = append(warnings, fmt.Sprintf("allocation %.8s: %s", t.Allocation, warning))
		}
	}
	addWarnings(&page, warnings)
	return page.Write(w)
}

// addQueue lists the gangs that are not running, and then the other jobs that quotas keep waiting.
func addQueue(page *report.Page, status teamview.Status) {
	jobs := slices.DeleteFunc(slices.Clone(status.Queue), func(gang dashboard.Gang) bool {
		return gang.Phase == string(planner.PhaseRunning)
	})
	quotas, gangs := cmp.Or(status.Quotas, &dashboard.Quotas{}), jobs
	for _, job := range quotas.Waiting {
		if !slices.ContainsFunc(gangs, func(gang dashboard.Gang) bool { return gang.Job == job.Job }) {
			jobs = append(jobs, dashboard.Gang{
				Job: job.Job, Phase: string(planner.PhaseWaiting), Priority: job.Priority, Reason: job.Reason,
			})
		}
	}
	if len(jobs) > 0 {
		page.Row()
		page.Row("QUEUED JOB", "PHASE", "PRIORITY", "REASON")
	}
	for _, job := range jobs {
		page.Row(job.Job, job.Phase, job.Priority, job.Reason)
	}
	if quotas.Omitted > 0 {
		page.Row(fmt.Sprintf(`%d more are waiting; see "prorata quota".`, quotas.Omitted))
	}
}

// Top returns the lines of `prorata top --cluster`: a bar for each device, or without node:read a table of tenants.
func Top(status teamview.Status, width int, colour bool) []string {
	if len(status.Devices) > 0 {
		return report.Top(status.Snapshot, width, colour)
	}
	var page report.Page
	for _, note := range status.Notes {
		page.Row("warning: " + note)
	}
	page.Row()
	if len(status.Tenants) == 0 {
		page.Row(noTenants(status))
	} else {
		page.Row("ALLOC", "NODE", "MEMORY", "COMPUTE", "TENANT")
	}
	for _, t := range status.Tenants {
		name := t.Name
		if t.OOMErrors > 0 {
			name += fmt.Sprintf(" (%d OOM)", t.OOMErrors)
		}
		page.Row(fmt.Sprintf("%.8s", t.Allocation), t.Node, memoryOf(t), computeOf(t), name)
	}
	addSwappableTenants(&page, status.Tenants)
	var text strings.Builder
	_ = page.Write(&text) // writing to a strings.Builder cannot fail
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

func addTenants(page *report.Page, status teamview.Status) {
	if len(status.Tenants) == 0 {
		page.Row(noTenants(status))
		return
	}
	page.Row("ALLOC", "NODE", "DEVICE", "MODEL", "SHARES", "MEMORY", "COMPUTE", "OOM ERRORS", "TENANT")
	for _, t := range status.Tenants {
		page.Row(fmt.Sprintf("%.8s", t.Allocation), t.Node, cmp.Or(strings.Join(t.Devices, ", "), "-"),
			cmp.Or(t.Model, "-"), sharesOf(t), memoryOf(t), computeOf(t), t.OOMErrors, t.Name)
	}
}

func noTenants(status teamview.Status) string {
	return "There are no active tenants in " + namespaceList(status.Namespaces) + "."
}

// memoryOf and computeOf give the use out of the limit or request. Unknown use must not read as the whole of it.
func memoryOf(t teamview.Tenant) string {
	used := "?"
	if t.MemoryUsedBytes != nil {
		used = bytesize.Format(*t.MemoryUsedBytes)
	}
	return used + " of " + bytesize.Format(t.MemoryLimitBytes)
}

func computeOf(t teamview.Tenant) string {
	used := "?"
	if t.ComputeUsedPercent != nil {
		used = fmt.Sprint(tenths(*t.ComputeUsedPercent), "%")
	}
	text := fmt.Sprint(used, " of ", tenths(t.ComputeRequestPercent), "%")
	if t.ComputeLimitPercent > 0 {
		text += fmt.Sprint(", limit ", tenths(t.ComputeLimitPercent), "%")
	}
	if t.Paused {
		text += ", paused"
	}
	return text
}

func tenths(value float64) float64 { return math.Round(value*10) / 10 }

// Explanation writes why a name's jobs are pending, and then the histories of its grants, with the node of each device.
func Explanation(w io.Writer, e teamview.Explanation) error {
	var histories []api.Story
	for _, grant := range e.Grants {
		grant.Devices = slices.Clone(grant.Devices)
		for i, d := range grant.Devices {
			if grant.Node != "" {
				grant.Devices[i].Label = cmp.Or(d.Label, d.UUID) + " on " + grant.Node
			}
		}
		histories = append(histories, grant.Story)
	}
	var page report.Page
	if len(e.Grants)+len(e.Pending) == 0 && len(e.Jobs) > 0 {
		page.Row(fmt.Sprintf("Job %s has no recorded grants: none of its tasks is known to have run on a GPU.",
			e.Jobs[0]))
		page.Row(`If a task failed to start, "nomad alloc status" says why.`)
	}
	if e.Omitted > 0 {
		page.Row()
		page.Row(fmt.Sprintf("%d older grant(s) are not shown. To see one, give its allocation's ID.", e.Omitted))
	}
	addWarnings(&page, e.Warnings)
	pending := pendingPage(e.Pending, len(histories) > 0)
	return errors.Join(pending.Write(w), report.Histories(w, histories), page.Write(w))
}

// NotFound returns an error if an explanation has neither a job nor a grant.
func NotFound(name string, e teamview.Explanation) error {
	if len(e.Jobs)+len(e.Grants) > 0 {
		return nil
	}
	return fmt.Errorf("no job, allocation or grant matches %.200q in %s; give a job's ID, NAMESPACE/JOB, or at least "+
		"four characters of an allocation's ID, in a namespace that the ACL token can read%s",
		name, namespaceList(e.Namespaces), strings.Join(append([]string{""}, e.Warnings...), "\nwarning: "))
}

func namespaceList(namespaces []string) string {
	if len(namespaces) == 0 || len(namespaces) > maxNames {
		return fmt.Sprintf("the %d namespaces that the ACL token can read", len(namespaces))
	}
	return "namespace " + strings.Join(namespaces, ", ")
}

func addWarnings(page *report.Page, warnings []string) {
	if len(warnings) > 0 {
		page.Row()
	}
	for _, warning := range warnings {
		page.Row("warning: " + warning)
	}
}
