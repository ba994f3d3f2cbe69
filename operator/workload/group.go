package workload

import (
	"cmp"
	"maps"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/quota"
)

// target is what a group or a subgroup is to become.
type target struct {
	member
	// refit is the shape that it gets, or nil. A target that has one and no Member is a new subgroup.
	refit *option
	start []quota.Placement
	// count and limit are its count and its cap.
	count, limit int
}

// room is how many allocations it has once those that may start have.
func (t target) room() int { return t.live + t.finished + len(t.start) }

// settleGroup returns the edit that lets a group's starts happen and no others. If the group needs no edit for that,
// it returns the starts.
func (r *Round) settleGroup(item *Item) (edit, []Start) {
	switch {
	case item.UpdateHeld:
		return holdUpdate(item), nil
	case item.Replaces != "":
		return nil, nil // Nomad does that as soon as there is room
	}
	d := item.demands[0]
	if len(item.Requests) == 0 && !item.anyMember(member.isCapped) && len(d.members) == 1 {
		return nil, nil // the usual case
	}
	targets := targetsOf(item, d)
	r.setCounts(item, d, targets)
	changes := func(t target) bool {
		return t.refit != nil || t.count != t.Count || t.limit != t.Cap.Allocations || item.changesExclusions(t)
	}
	if slices.ContainsFunc(targets, changes) {
		if item.isSettling(r.Now) {
			return nil, nil
		}
		return func(job *jobspec.Job) []Start { return r.editGroup(job, item, targets) }, nil
	}
	var starts []Start
	for _, t := range targets {
		if len(t.start) > 0 {
			starts = append(starts, Start{item, t.Group, r.fleet.toPlanner(t.start), t.live > 0})
		}
	}
	return nil, starts
}

// targetsOf gives each start to the member that has its shape. A new shape goes to a member that has nothing, or else
// to a new subgroup.
func targetsOf(item *Item, d *demand) (targets []target) {
	for _, m := range d.members {
		targets = append(targets, target{member: m})
	}
	newShapes := map[int][]quota.Placement{}
	for _, placement := range item.Start {
		if m := d.options[placement.Option].member; m != newShape {
			targets[m].start = append(targets[m].start, placement)
		} else {
			newShapes[placement.Option] = append(newShapes[placement.Option], placement)
		}
	}
	for _, o := range slices.Sorted(maps.Keys(newShapes)) {
		idle := slices.IndexFunc(targets, func(t target) bool { return t.room() == 0 })
		if idle < 0 {
			idle, targets = len(targets), append(targets, target{})
		}
		targets[idle].refit, targets[idle].start = &d.options[o], newShapes[o]
	}
	return targets
}

// setCounts gives each subgroup a count of what it has room for, and the group itself the rest and the cap.
func (r *Round) setCounts(item *Item, d *demand, targets []target) {
	// While it is not known to be waiting, Nomad may be replacing an allocation, and must be left room for that.
	decided := len(item.Requests) > 0 && (r.Quotas != nil || len(item.Start) > 0)
	rest := d.wanted
	for i := range targets[1:] {
		t := &targets[i+1]
		t.count, t.limit = t.room(), jobspec.NoCap
		if !decided && !t.isHeld() {
			t.count = t.Count
		}
		t.count = min(t.count, rest)
		rest -= t.count
	}
	primary := &targets[0]
	primary.count, primary.limit = rest, primary.live+len(primary.start)
	switch allowed := primary.Cap.Allocations; {
	case r.Quotas == nil || primary.room() >= rest+d.canaries:
		primary.limit = jobspec.NoCap
	case primary.isHeld() || item.submitted:
	case rest > primary.Count:
		// A subgroup has lost allocations. They must not start here without a decision.
	case !decided, len(primary.start) == 0 && !primary.blocked:
		primary.limit = allowed
	case allowed == jobspec.NoCap && primary.room()+len(item.Reserved) >= rest+d.canaries:
		primary.limit = allowed // Nomad will place it the moment that the victims have gone
	}
}

// changesExclusions reports whether a target's device blocks must lose or gain exclusions for its starts.
func (item *Item) changesExclusions(t target) bool {
	switch {
	case len(t.start) == 0:
		return false
	case t.ExcludesShares && item.Note.Retry:
		return true // they may be what keeps Nomad from placing it
	}
	if t.live > 0 {
		return slices.ContainsFunc(t.start, func(p quota.Placement) bool {
			return item.demands[0].options[p.Option].relaxed
		})
	}
	return len(item.Avoid) > 0 || t.excludesModels()
}

func (r *Round) editGroup(job *jobspec.Job, item *Item, targets []target) (starts []Start) {
	d := item.demands[0]
	primary := job.Group(d.Name())
	total, nextIndex := jobspec.TotalCount(primary), jobspec.Count(primary)
	var groups []*nomad.TaskGroup
	for i, t := range targets {
		var group *nomad.TaskGroup
		switch {
		case t.Member != nil:
			group = job.Group(t.Group)
		case item.Job.Kind == nomad.JobTypeBatch:
			nextIndex -= t.count
			group = job.AddSubgroup(primary, t.refit.kind.Model, t.count, nextIndex)
		default:
			group = job.AddSubgroup(primary, t.refit.kind.Model, t.count, 0)
		}
		if i > 0 {
			group.Count = new(t.count)
		}
		if t.refit != nil {
			jobspec.Refit(group, d.Sizes, t.refit.sizings)
		}
		if t.refit != nil || item.changesExclusions(t) || len(t.start) > 0 && t.live == 0 {
			jobspec.RemoveExclusions(group)
			jobspec.ExcludeModels(group, item.Avoid)
		}
		groups = append(groups, group)
		if len(t.start) > 0 {
			starts = append(starts, Start{item, jobspec.Name(group), r.fleet.toPlanner(t.start), t.live > 0})
		}
	}
	if len(targets) > 1 {
		job.Distribute(primary, total)
	}
	for i, group := range groups { // last, since a cap depends on the count
		job.SetCap(group, item.capOf(targets[i].limit))
	}
	return starts
}

// holdGroup keeps Nomad from replacing some of a group's allocations when they are stopped.
func holdGroup(item *Item, victims []string, reason quota.Reason) edit {
	d := item.demands[0]
	held := item.capOf(0)
	held.Evicted = string(reason)
	if d.live() > d.wanted {
		held.Canaries, held.Updated = d.Canaries, cmp.Or(d.updated, item.Job.Modified)
	}
	return func(job *jobspec.Job) []Start {
		for _, m := range d.members {
			isVictim := func(a *cluster.Allocation) bool { return a.Group == m.Group && slices.Contains(victims, a.ID) }
			if slices.ContainsFunc(item.Job.Allocations, isVictim) {
				job.SetCap(job.Group(m.Group), held)
			}
		}
		return nil
	}
}

// capOf returns a cap that keeps a group's state in the queue.
func (item *Item) capOf(allocations int) jobspec.Cap {
	limit := jobspec.Cap{Allocations: allocations, Since: item.Since, Evicted: string(item.EvictedFor())}
	if d := item.demands[0]; d.canaries > 0 {
		limit.Canaries, limit.Updated = d.canaries, d.updated
	}
	return limit
}

// EvictedFor returns why a waiting group has lost allocations, if it has.
func (item *Item) EvictedFor() (reason quota.Reason) {
	for _, m := range item.demands[0].members {
		reason = cmp.Or(reason, quota.Reason(m.Cap.Evicted))
	}
	return reason
}
