package report

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/rightsize"
)

// Histories prints the history of each grant: its limits, what it used, how it ended, and what to do if it ran out of
// memory.
func Histories(w io.Writer, histories []api.Story) error {
	var page Page
	for i, s := range histories {
		if i > 0 {
			page.Row()
		}
		page.history(s)
	}
	return page.Write(w)
}

func (p *Page) history(s api.Story) {
	row := func(title, text string) {
		if text != "" {
			p.Row(title, text)
		}
	}
	row("Grant", s.ID)
	row("Tenant", s.Tenant.String())
	row("Allocation", s.Tenant.Allocation)
	row("Container", s.ContainerID)
	row("Created", s.Created.Format(time.RFC3339))
	if s.Ended.IsZero() {
		row("Status", "active")
	} else {
		row("Ended", fmt.Sprintf("%s, after %s: %s",
			s.Ended.Format(time.RFC3339), s.Ended.Sub(s.Created).Round(time.Second), s.EndReason))
	}
	row("Requested", s.Asked)
	row("Placement", s.Placed)
	for _, d := range s.Devices {
		granted := fmt.Sprintf("%g share(s), with a compute request of %s", tenths(d.Shares), percent(d.ComputePercent))
		if d.IsSwappable() {
			granted = fmt.Sprintf("%g swappable share(s), charged as %g, with a compute request of %s",
				tenths(d.FullShares()), tenths(d.Shares), percent(d.ComputePercent))
		}
		if d.ComputeLimitPercent > 0 {
			granted += " and a compute limit of " + percent(d.ComputeLimitPercent)
		}
		compute := "not reported by the driver"
		if d.Timed {
			compute = fmt.Sprintf("%.1f s in total, %s in its busiest minute",
				d.BusySeconds, percent(d.PeakComputePercent))
		}
		row("Device "+cmp.Or(d.Label, "missing"), d.Model+" "+d.UUID)
		row("  Granted", granted)
		row("  Memory limit", bytesize.Format(d.MemoryBytes))
		row("  Peak memory", peakMemory(d.Use))
		if d.Whole {
			row("  OOM errors", "not counted on a whole device; see the tenant's own log")
		} else {
			row("  OOM errors", fmt.Sprint(d.Refusals))
		}
		row("  Compute used", compute)
		row("  Throttled", seconds(d.ThrottledSeconds))
		if d.Breaches > 0 {
			row("  Violations", fmt.Sprintf("exceeded its memory limit %d time(s); the enforcer killed %d process(es)",
				d.Breaches, d.Kills))
		}
		if advice := adviceFor(d); advice.Recommended > 0 {
			row("  Recommended", recommendation(advice, advice.Size()))
		}
	}
	if isSwappable(s) {
		row("Swapping", swapping(s.Swap))
	}
	row("Enforcer", s.Enforced)
	for _, warning := range s.Warnings {
		row("Warning", warning)
	}
	for _, d := range s.Devices {
		if d.Refusals > 0 {
			p.outOfMemory(s, d)
		}
	}
	p.slowedBySwapping(s, time.Now())
}

func adviceFor(d api.StoryDevice) rightsize.Advice {
	return rightsize.Advise([]api.Record{{Terms: d.Terms, Requested: d.Requested, Use: d.Use}})
}

func peakMemory(use api.Use) string {
	if use.PeakMemoryBytes == 0 {
		return "none sampled"
	}
	return bytesize.Format(use.PeakMemoryBytes)
}
