package report

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// Histories prints the history of each grant: what it was given, what it used, and how it ended.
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
	row("Made", s.Created.Format(time.RFC3339))
	if s.Ended.IsZero() {
		row("Ended", "not yet")
	} else {
		row("Ended", fmt.Sprintf("%s, after %s: %s",
			s.Ended.Format(time.RFC3339), s.Ended.Sub(s.Created).Round(time.Second), s.EndReason))
	}
	row("Asked for", s.Asked)
	row("Why there", s.Placed)
	for _, d := range s.Devices {
		given := fmt.Sprintf("%g share(s): %s and %s compute",
			tenths(d.Shares), bytesize.Format(d.MemoryBytes), percent(d.ComputePercent))
		if d.ComputeLimitPercent > 0 {
			given += ", limit " + percent(d.ComputeLimitPercent)
		}
		compute := "the driver does not tell"
		if d.Timed {
			compute = fmt.Sprintf("%.1f s in all, and %s of its busiest minute",
				d.BusySeconds, percent(d.PeakComputePercent))
		}
		row("Device "+cmp.Or(d.Label, "gone"), d.Model+" "+d.UUID)
		row("  Given", given)
		row("  Peak memory", bytesize.Format(d.PeakMemoryBytes))
		row("  Compute", compute)
		row("  Throttled", fmt.Sprintf("%.1f s", d.ThrottledSeconds))
		row("  Refused", fmt.Sprintf("%d allocation(s)", d.Refusals))
		row("  Killed", fmt.Sprintf("%d process(es), in %d breach(es)", d.Kills, d.Breaches))
	}
	row("Enforcer", s.Enforced)
}
