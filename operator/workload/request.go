package workload

import (
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/quota"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

// addRequests tells the policy what the item is waiting for, unless it must sit this round out.
func (item *Item) addRequests(r *Round) {
	// A busy group still asks for the rest of its allocations, or their room would be lent meanwhile.
	if item.busy && item.Whole || item.isStopping() || item.Note.Paused != "" || item.Missing() == 0 ||
		item.mustNotChange() {
		return
	}
	for _, d := range item.demands {
		switch {
		case item.System:
			item.requestEverywhere(r, d)
		case item.Replaces != "":
			item.request(d, r.memberOptions(d), quota.Request{Count: 1})
		case item.kind == groupKind:
			item.request(d, r.groupOptions(item, d), quota.Request{
				Count: item.Missing(), Mixed: d.Sized() && item.maySplit(d), DistinctNodes: d.Unsized.DistinctHosts,
			})
		case d.wanted == 0:
		case item.kind == childKind:
			item.request(d, r.memberOptions(d), quota.Request{Count: 1, Extra: d.wanted - 1})
		default:
			item.requestGang(r, d)
		}
	}
	if item.kind == gangKind && r.Gangs.Aging > 0 {
		item.Priority += int(max(r.Now.Sub(item.Since), 0) / r.Gangs.Aging)
		item.Aged = item.Priority - item.Job.Priority
	}
}

func (item *Item) isHeld() bool {
	switch item.kind {
	case gangKind:
		return item.Job.GangsHeld
	case childKind:
		return slices.ContainsFunc(item.demands, func(d *demand) bool {
			return d.wanted > 0 && !slices.ContainsFunc(d.members, func(m member) bool { return m.Count > 0 })
		})
	}
	return item.anyMember(member.isHeld)
}

// Missing returns how many allocations the item is waiting for, in the queue or in Nomad. For a system job it is one.
func (item *Item) Missing() (missing int) {
	blocked := item.anyMember(func(m member) bool { return m.blocked })
	switch {
	case item.kind == groupKind:
		if item.Replaces != "" {
			return 1
		}
		return item.demands[0].missing(item.submitted)
	case item.IsRunning() && (item.kind != gangKind || !item.submitted):
		return 0
	case !item.isHeld() && !item.submitted && (item.kind != childKind || item.System || !blocked):
		return 0
	case item.System:
		return 1
	}
	for _, d := range item.demands {
		missing += d.wanted
	}
	return missing
}

// IsWaiting reports whether the item has allocations that cannot start yet.
func (item *Item) IsWaiting() bool {
	return item.Wait.Cause != "" || len(item.Requests) == 0 && item.Missing() > 0 && (!item.busy || item.isHeld())
}

// missing counts a missing allocation only if a cap withholds it or Nomad has found no room for it. Otherwise Nomad
// has its own reason not to place it, such as the delay of a reschedule.
func (d *demand) missing(submitted bool) int {
	waits := func(m member) bool { return m.blocked || m.isCapped() }
	if !submitted && !slices.ContainsFunc(d.members, waits) {
		return 0
	}
	return max(d.wanted+d.canaries-d.live()-d.promised-d.members[0].finished, 0)
}

func (item *Item) request(d *demand, options []option, request quota.Request) {
	d.request, d.options = len(item.Requests), options
	for _, each := range options {
		request.Options = append(request.Options, each.Shape)
	}
	item.Requests = append(item.Requests, request)
}

// memberOptions returns the shapes that a demand's group and subgroups have. One with nothing running can lose the
// operator's exclusions.
func (r *Round) memberOptions(d *demand) (options []option) {
	for i, m := range d.members {
		ask := &m.Relaxed
		if m.live > 0 {
			ask = &m.Ask
		}
		options = append(options, r.fleet.optionOf(ask, i))
	}
	return options
}

// groupOptions adds the shapes on other models, if the group can be resized or split.
func (r *Round) groupOptions(item *Item, d *demand) []option {
	options := r.memberOptions(d)
	for i, m := range d.members {
		// That replaces the running allocations, which only a service can afford.
		if m.live > 0 && m.excludesModels() && item.Job.Kind == nomad.JobTypeService {
			options = append(options, r.fleet.optionOf(&m.Relaxed, i))
			options[len(options)-1].relaxed = true
		}
	}
	if !d.Sized() || d.live() > 0 && !item.maySplit(d) {
		return options
	}
	refits := r.fleet.refitsOf(d.Demand)
	options = append(options, refits...)

	// Splitting is the last resort, so a model that has room for the whole group comes first.
	holdsAll := func(o option) bool { return r.freeShares[o.kind] >= d.wanted*o.Counts[0] }
	isCurrent := func(o option) bool { return holdsAll(o) && slices.Equal(o.Counts, options[0].Counts) }
	roomy := slices.IndexFunc(refits, holdsAll)
	if d.live() == 0 && d.wanted > 1 && roomy >= 0 && !slices.ContainsFunc(refits, isCurrent) {
		options = slices.Insert(options, 0, refits[roomy])
	}
	return options
}

// maySplit reports whether some of a group's count can move to a subgroup. In a batch job that is the last indexes,
// so the running allocations must have the first ones.
func (item *Item) maySplit(d *demand) bool {
	primary := d.members[0]
	return d.Splittable && item.kind == groupKind && d.wanted > 1 &&
		(item.Job.Kind != nomad.JobTypeBatch || primary.lastIndex < primary.live)
}

// requestEverywhere asks for one allocation on each node that a system job's groups can run on.
func (item *Item) requestEverywhere(r *Round, d *demand) {
	for _, each := range r.memberOptions(d) {
		if nodes := each.Class.Nodes(); nodes > 0 {
			item.Requests = append(item.Requests, quota.Request{Count: nodes, Options: []quota.Shape{each.Shape}})
		}
	}
}

func (item *Item) requestGang(r *Round, d *demand) {
	request := quota.Request{Count: d.wanted, DistinctNodes: d.Unsized.DistinctHosts}
	for _, gang := range item.Job.Gangs {
		if gang.Group != d.Name() {
			continue
		}
		request.DistinctNodes = true
		if gang.Affinity != tor.None {
			request.Choose = func(nodes []int) []int { return r.chooseByToR(item.Key, gang, nodes) }
		}
	}
	options := r.memberOptions(d)
	if d.Sized() {
		options = append(options, r.fleet.refitsOf(d.Demand)...)
	}
	item.request(d, options, request)
}

func (r *Round) chooseByToR(job jobspec.Key, gang jobspec.Gang, nodes []int) (chosen []int) {
	if r.tors == nil {
		r.tors = new(planner.NewToRRules(r.Snapshot, r.Gangs.Network))
	}
	free := make([]*cluster.Site, len(nodes))
	for i, node := range nodes {
		free[i] = r.Snapshot.Sites[node]
	}
	for _, id := range r.tors.Choose(job, gang, free) {
		chosen = append(chosen, r.fleet.index[id])
	}
	return chosen
}
