package show

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

// Quotas writes each team's standing, and the jobs that are waiting.
func Quotas(w io.Writer, quotas teamview.Quotas, now time.Time) error {
	var page report.Page
	if !quotas.Enabled {
		page.Row("There are no quotas: the operator was started without --quotas.")
		return page.Write(w)
	}
	if len(quotas.Teams) == 0 {
		page.Row("No namespace that the ACL token can read has a quota or a GPU job.")
	} else {
		page.Row("NAMESPACE", "MODEL", "GUARANTEED", "LIMIT", "WEIGHT", "USED", "BORROWED", "FAIR SHARE", "WAITING")
	}
	for _, t := range quotas.Teams {
		limit, waiting := "none", fmt.Sprintf("%d job(s), %s GPU(s)", t.WaitingJobs, t.Waiting)
		if t.Limit != nil {
			limit = t.Limit.String()
		}
		if t.Waiting == 0 {
			waiting = fmt.Sprintf("%d job(s)", t.WaitingJobs)
		}
		if t.Model != "" || t.WaitingJobs == 0 {
			waiting = "-"
		}
		page.Row(t.Namespace, cmp.Or(t.Model, "all"), t.Guaranteed, limit, t.Weight, t.Used, t.Borrowed, t.FairShare,
			waiting)
	}
	if len(quotas.Cluster) > 0 {
		page.Row()
		page.Row(fmt.Sprintf("%s of the cluster's %s GPU(s) are in use.", quotas.Cluster[0].Used,
			quotas.Cluster[0].Capacity))
	}
	if quotas.SwapRegions {
		page.Row()
		page.Row("Swappable shares count at their guaranteed part: their number divided by the swap factor.")
	}
	if len(quotas.Waiting) > 0 {
		page.Row()
		page.Row("NAMESPACE", "WAITING JOB", "GROUP", "ALLOCS", "PRIORITY", "AGE", "REASON")
	}
	for _, job := range quotas.Waiting {
		page.Row(job.Namespace, job.ID, cmp.Or(job.Group, "(all)"), job.Allocations, job.Priority, age(job.Since, now),
			job.Reason)
	}
	addWarnings(&page, quotas.Warnings)
	return page.Write(w)
}

func age(since, now time.Time) time.Duration { return max(now.Sub(since), 0).Round(time.Second) }

// pendingPage describes each waiting group, and ends with an empty line if anything is to follow.
func pendingPage(pending []teamview.Pending, more bool) (page report.Page) {
	row := func(title, text string) {
		if text != "" {
			page.Row(title, text)
		}
	}
	for i, p := range pending {
		row("Job", p.String())
		row("Group", p.Group)
		row("Pending", fmt.Sprintf("%d allocation(s), since %s", p.Allocations, p.Since.Local().Format(time.RFC3339)))
		row("Evicted", p.Evicted)
		row("Cause", p.Reason)
		row("Quota", p.Quota)
		row("What would help", p.Help)
		if more || i < len(pending)-1 {
			page.Row()
		}
	}
	return page
}
