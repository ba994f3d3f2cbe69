// Package show writes the queue, and what came of a job, for a terminal.
package show

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/report"
	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// mostNames is how many nodes a cell lists.
const mostNames = 8

// Queue writes the jobs, and the ToRs that gangs cross.
func Queue(w io.Writer, queue planner.Queue, now time.Time) error {
	var page report.Page
	if len(queue.Entries) == 0 {
		page.Row("There are no gangs.")
		return page.Write(w)
	}
	page.Row("NAMESPACE", "JOB", "PHASE", "PRIORITY", "AGE", "MEMBERS", "WHY, OR WHERE")
	for _, entry := range queue.Entries {
		var size, running int
		var nodes []string
		for _, gang := range entry.Gangs {
			size += gang.Size
			for _, member := range gang.Members {
				if nodes = append(nodes, member.Node); member.State == planner.Running {
					running++
				}
			}
		}
		age := max(now.Sub(entry.Since), 0).Round(time.Second)
		page.Row(entry.Namespace, entry.ID, entry.Phase, entry.Priority, age, fmt.Sprint(running, "/", size), cmp.Or(reason(entry), names(nodes)))
	}
	crossed := slices.DeleteFunc(slices.Clone(queue.ToRs), func(t planner.ToRUse) bool { return t.Crossing == 0 && t.State == "" })
	if len(crossed) > 0 {
		page.Row()
		page.Row("TOR", "STATE", "CROSSING GANGS")
	}
	for _, t := range crossed {
		page.Row(t.Name, cmp.Or(t.State, "-"), t.Crossing)
	}
	return page.Write(w)
}

func reason(entry planner.Entry) string {
	if entry.Behind != nil {
		return fmt.Sprintf("%s (%s)", entry.Reason, entry.Behind)
	}
	return entry.Reason
}

func names(all []string) string {
	if len(all) > mostNames {
		return fmt.Sprintf("%s and %d more", strings.Join(all[:mostNames], " "), len(all)-mostNames)
	}
	return cmp.Or(strings.Join(all, " "), "-")
}

// Outcome writes where a job has gone, or would go.
func Outcome(w io.Writer, outcome operator.Outcome) error {
	var page report.Page
	if outcome.Planned {
		page.Row(fmt.Sprintf("This is a plan for %s. Nothing has changed.", outcome.Job.Key()))
		page.Row()
		plan(&page, outcome)
	} else {
		page.Row(fmt.Sprintf("%s is registered.", outcome.Job.Key()))
		allocations(&page, outcome)
	}
	var remarks []string
	for _, group := range slices.Sorted(maps.Keys(outcome.Unplaced)) {
		if outcome.Queued == nil || outcome.Queued.Phase != planner.PhaseWaiting {
			remarks = append(remarks, fmt.Sprintf("group %q is not placed in full: %s", group, outcome.Unplaced[group]))
		}
	}
	remarks = append(remarks, outcome.Notes...)
	if queued := outcome.Queued; queued != nil && queued.Phase == planner.PhaseWaiting {
		remarks = append(remarks, "It is held: "+reason(*queued), "An operator releases it when it fits. With none running, submit it again then.")
	}
	if len(remarks) > 0 {
		page.Row()
	}
	for _, remark := range remarks {
		page.Row(remark)
	}
	return page.Write(w)
}

func plan(page *report.Page, outcome operator.Outcome) {
	page.Row("GROUP", "NEW", "REPLACED", "KEPT", "SHARES", "NODES AND CARDS")
	for _, group := range outcome.Job.TaskGroups {
		name := jobspec.Name(group)
		nodes, cards := jobspec.Hints(group)
		for _, gang := range outcome.Job.Gangs() {
			if gang.Group == name {
				nodes = gang.Nodes
			}
		}
		var places, shares []string
		for _, id := range nodes {
			places = append(places, place(outcome, id, cards))
		}
		for _, block := range outcome.Job.Ask(group).Blocks {
			shares = append(shares, fmt.Sprint(block.Count))
		}
		updates := cmp.Or(outcome.Updates[name], &nomad.DesiredUpdates{})
		page.Row(name, updates.Place+updates.Canary, updates.DestructiveUpdate, updates.Ignore+updates.InPlaceUpdate, cmp.Or(strings.Join(shares, "+"), "-"), names(places))
	}
}

// place names a node, with the indices of those of some cards that are on it.
func place(outcome operator.Outcome, id string, cards []string) string {
	site := outcome.Cluster.Site(id)
	if site == nil {
		return id
	}
	var indices []string
	for _, group := range site.Groups {
		if !group.Pooled && slices.Contains(cards, group.Name) {
			indices = append(indices, fmt.Sprint(group.Index))
		}
	}
	return strings.TrimSuffix(site.Name+":"+strings.Join(indices, ","), ":")
}

func allocations(page *report.Page, outcome operator.Outcome) {
	if len(outcome.Allocations) == 0 {
		return
	}
	ranks := map[[2]string]int{}
	if outcome.Queued != nil {
		for _, gang := range outcome.Queued.Gangs {
			for _, member := range gang.Members {
				ranks[[2]string{gang.Group, member.NodeID}] = member.Rank + 1
			}
		}
	}
	rankOf := func(stub *nomad.AllocationListStub) int { return ranks[[2]string{stub.TaskGroup, stub.NodeID}] - 1 }
	page.Row()
	page.Row("ALLOCATION", "GROUP", "RANK", "NODE", "STATUS")
	for _, stub := range slices.SortedFunc(slices.Values(outcome.Allocations), func(a, b *nomad.AllocationListStub) int {
		return cmp.Or(cmp.Compare(a.TaskGroup, b.TaskGroup), cmp.Compare(rankOf(a), rankOf(b)), cmp.Compare(a.Name, b.Name))
	}) {
		var rank any = "-"
		if rankOf(stub) >= 0 {
			rank = rankOf(stub)
		}
		page.Row(fmt.Sprintf("%.8s", stub.ID), stub.TaskGroup, rank, stub.NodeName, stub.ClientStatus)
	}
}
