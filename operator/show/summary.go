package show

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// Summary writes where a job was placed, or would be.
func Summary(w io.Writer, s operator.Summary) error {
	var page report.Page
	if s.Planned {
		page.Row(fmt.Sprintf("This is a plan for %s. Nothing has changed.", s.Key))
		page.Row()
		plan(&page, s.Groups)
	} else {
		page.Row(fmt.Sprintf("%s is registered.", s.Key))
		allocations(&page, s.Allocations)
	}
	queued := s.Queued != nil && s.Queued.Phase == planner.PhaseWaiting
	var remarks []string
	for _, group := range s.Groups {
		if group.Unplaced != "" && !queued {
			remarks = append(remarks, fmt.Sprintf("group %q could not be fully placed: %s", group.Name, group.Unplaced))
		}
	}
	remarks = append(remarks, s.Notes...)
	if queued {
		remarks = append(remarks, "The job is queued: "+reason(*s.Queued),
			"The operator starts it when it fits. If no operator is running, submit it again later.")
	}
	if len(remarks) > 0 {
		page.Row()
	}
	for _, remark := range remarks {
		page.Row(remark)
	}
	return page.Write(w)
}

func plan(page *report.Page, groups []operator.GroupSummary) {
	page.Row("GROUP", "NEW", "REPLACED", "KEPT", "SHARES", "NODES AND GPUS")
	for _, group := range groups {
		var places []string
		for _, place := range group.Places {
			places = append(places, strings.TrimSuffix(place.Node+":"+join(place.Cards, ","), ":"))
		}
		page.Row(group.Name, group.Changes.New, group.Changes.Replaced, group.Changes.Kept,
			cmp.Or(join(group.Shares, "+"), "-"), names(places))
	}
}

func join(numbers []int, separator string) string {
	var texts []string
	for _, number := range numbers {
		texts = append(texts, strconv.Itoa(number))
	}
	return strings.Join(texts, separator)
}

func allocations(page *report.Page, all []operator.AllocationSummary) {
	if len(all) == 0 {
		return
	}
	page.Row()
	page.Row("ALLOCATION", "GROUP", "RANK", "NODE", "STATUS")
	for _, a := range all {
		rank := "-"
		if a.Rank != nil {
			rank = strconv.Itoa(*a.Rank)
		}
		page.Row(fmt.Sprintf("%.8s", a.ID), a.Group, rank, a.Node, a.Status)
	}
}
