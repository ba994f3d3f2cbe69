package workload

import (
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/quota"
)

// rolloutTimeout is how long an update keeps its room in a limit while it replaces nothing. It is Nomad's default
// progress_deadline.
const rolloutTimeout = 10 * time.Minute

// addUpdate tells the policy about a service's allocations that Nomad may replace with larger ones.
func (item *Item) addUpdate(r *Round) {
	if r.Quotas == nil || item.kind != groupKind || item.Job.Kind != nomad.JobTypeService || !item.IsRunning() {
		return
	}
	underWay := !item.submitted && !item.isHeld()
	if underWay && !item.isRollingOut(r.Now) {
		return
	}
	d := item.demands[0]
	item.Update = &quota.Update{
		Request:  quota.Request{Count: min(d.live(), d.wanted)},
		Canaries: max(min(d.canaries, d.wanted+d.canaries-d.live()), 0), UnderWay: underWay,
	}
	options := r.memberOptions(d)
	if d.Sized() {
		options = append(options, r.fleet.refitsOf(d.Demand)...)
	}
	for _, each := range options {
		item.Update.Options = append(item.Update.Options, each.Shape)
	}
	if item.submitted {
		if previous := r.itemOf(item.Key, item.Group); previous != nil {
			item.Update.Supersedes = &previous.Workload
		}
	}
}

// isRollingOut reports whether the job has allocations from before its last change, and has made progress lately.
func (item *Item) isRollingOut(now time.Time) bool {
	job := item.Job
	isOld := func(a *cluster.Allocation) bool { return a.Live() && a.CreateIndex < job.Modified }
	isNew := func(a quota.Allocation) bool { return now.Sub(a.Created) < rolloutTimeout }
	return slices.ContainsFunc(job.Allocations, isOld) &&
		(now.Sub(job.Submitted) < rolloutTimeout || slices.ContainsFunc(item.Allocations, isNew))
}

// holdUpdate keeps Nomad from placing any of a group's new version. It then leaves the old allocations running.
func holdUpdate(item *Item) edit {
	if !item.anyMember(func(m member) bool { return !m.isHeld() }) {
		return nil
	}
	d := item.demands[0]
	return func(job *jobspec.Job) []Start {
		for _, m := range d.members {
			job.SetCap(job.Group(m.Group),
				jobspec.Cap{Since: item.Since, Canaries: d.canaries, Evicted: string(item.EvictedFor())})
		}
		return nil
	}
}

// WaitingAllocations returns how many of the item's allocations have yet to start, or to be replaced by its update.
func (item *Item) WaitingAllocations() int {
	switch {
	case item.UpdateHeld:
		return item.demands[0].wanted
	case item.System && len(item.Requests) > 0:
		total := 0
		for _, request := range item.Requests {
			total += request.Count
		}
		return total
	}
	return max(item.Missing()-len(item.Start), 1)
}
