package workload

import (
	"cmp"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/quota"
)

const (
	// rolloutTimeout is how long an update keeps its room in a limit while it replaces nothing. It is Nomad's default
	// progress_deadline.
	rolloutTimeout = 10 * time.Minute
	// settleTimeout bounds how long a pending allocation, which may be pulling an image, delays its job's next start.
	settleTimeout = 5 * time.Second
)

// addUpdate tells the policy about the allocations of a service, or of a submitted system job, that Nomad may replace
// with larger ones.
func (item *Item) addUpdate(r *Round) {
	isService := item.kind == groupKind && item.Job.Kind == nomad.JobTypeService
	if r.Quotas == nil || !isService && (item.kind != systemKind || !item.submitted) || !item.IsRunning() {
		return
	}
	d, underWay := item.demands[0], !item.submitted && !item.isHeld()
	if underWay && !item.busy && item.Missing() == 0 && len(d.members) == 1 && d.members[0].blocked {
		item.Replaces = item.nextToReplace(r.memberOptions(d)[0].Shape)
	}
	if underWay && !item.isRollingOut(r.Now) {
		return
	}
	item.Update = &quota.Update{Canaries: max(min(d.canaries, d.wanted+d.canaries-d.live()), 0), UnderWay: underWay}
	for _, d := range item.demands {
		item.Update.Requests = append(item.Update.Requests, r.replacementsOf(item, d))
	}
	if item.submitted {
		if previous := r.itemOf(item.Key, d.Name()); previous != nil {
			item.Update.Supersedes = &previous.Workload
		}
	}
}

// replacementsOf returns a request for the new version of a demand's running allocations, on any model.
func (r *Round) replacementsOf(item *Item, d *demand) quota.Request {
	request, options := quota.Request{Count: d.live()}, r.memberOptions(d)
	if !item.System {
		request.Count = min(request.Count, d.wanted)
	}
	if d.Sized() {
		options = append(options, r.fleet.refitsOf(d.Demand)...)
	}
	for _, each := range options {
		request.Options = append(request.Options, each.Shape)
	}
	return request
}

// nextToReplace returns the ID of the allocation that does not have a group's shape and has the lowest index, as Nomad
// replaces that one first. It is empty if there is none.
func (item *Item) nextToReplace(shape quota.Shape) string {
	outdated := map[string]bool{}
	for _, allocation := range item.Allocations {
		instances := 0
		for _, count := range shape.Counts {
			instances += count
		}
		for _, part := range allocation.Parts {
			instances -= part.Count
		}
		outdated[allocation.ID] = !allocation.Leaving && (instances != 0 || !shape.Class.Allows(allocation.Seat))
	}
	var next *cluster.Allocation
	for _, allocation := range item.Job.Allocations {
		isOld := outdated[allocation.ID] && allocation.CreateIndex < item.Job.Modified
		if isOld && (next == nil || allocation.Index < next.Index) {
			next = allocation
		}
	}
	return cmp.Or(next, &cluster.Allocation{}).ID
}

// isSettling reports whether a service has an allocation that its client is only just starting. If a new version moves
// that to another deployment, Nomad 1.11 may never report its health, and the deployment is then stuck.
func (item *Item) isSettling(now time.Time) bool {
	return !item.submitted && item.Job.Kind == nomad.JobTypeService &&
		slices.ContainsFunc(item.Job.Allocations, func(a *cluster.Allocation) bool {
			return a.Live() && a.ClientStatus == nomad.AllocClientStatusPending && now.Sub(a.Created) < settleTimeout
		})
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
	return func(job *jobspec.Job) []Start {
		for _, name := range item.Groups() {
			job.SetCap(job.Group(name), item.capOf(0))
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
