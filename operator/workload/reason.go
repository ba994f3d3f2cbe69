package workload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/quota"
)

const (
	// NotPlaced is the [Note.Paused] of a workload that has been released, and that Nomad has not placed.
	NotPlaced = "it fits within its quota and on a GPU, but Nomad has not placed it"

	reasonNotReviewed = "it has just joined the queue"
)

// Reason returns why an item is waiting, without searching the nodes. It names no other job, team or node.
func (r *Round) Reason(item *Item) string { return item.subject() + r.explain(item).Reason }

// subject introduces a reason that is only about an update.
func (item *Item) subject() string {
	d := item.demands[0]
	switch {
	case item.UpdateHeld:
	case item.Replaces != "":
		return "its update is waiting to replace an allocation: "
	case d.canaries > 0 && d.live() >= d.wanted:
		return "its canaries must run beside the old allocations: "
	}
	return ""
}

// Explanation is why an item is waiting, and what would help.
type Explanation struct {
	planner.Diagnosis
	// NoRoom is set if the diagnosis is that not even one of its allocations fits. Quota then says why nobody is being
	// evicted for it, if that could help.
	NoRoom bool
	Quota  string
}

// Explain is like [Round.Reason], but looks at every node.
func (r *Round) Explain(item *Item) Explanation {
	found := r.examine(item)
	found.Reason = item.subject() + found.Reason
	return found
}

func (r *Round) examine(item *Item) Explanation {
	own := r.explain(item)
	lackingRoom := []quota.Cause{quota.NoNode, quota.NoRoom, quota.NoVictim, quota.Protected, quota.MayReclaim}
	if !slices.Contains(lackingRoom, item.Wait.Cause) || len(item.Note.Excluded) > 0 {
		return Explanation{Diagnosis: own}
	}
	for _, d := range item.demands {
		if d.request < 0 {
			continue
		}
		found := Explanation{Diagnosis: r.diagnose(item, d), NoRoom: true}
		if found.Reason == "" {
			continue
		}
		if r.Quotas != nil && found.Busy {
			found.Quota, found.Help = r.guaranteeNote(item), cmp.Or(own.Help, found.Help)
		}
		return found
	}
	return Explanation{Diagnosis: own}
}

// diagnose finds what keeps one more of a demand's allocations off the nodes.
func (r *Round) diagnose(item *Item, d *demand) planner.Diagnosis {
	anyModel := planner.Diagnose(r.Snapshot, d.Unsized, d.Sizes)
	if anyModel.Reason == "" && item.anyMember(func(m member) bool { return m.live > 0 && m.excludesModels() }) {
		return planner.Diagnosis{
			Reason: fmt.Sprintf("it was started off the models on which %s was at its limit, and only those have room",
				item.Team),
			Help: "wait for room on another model, or stop the job and run it again", Busy: true,
		}
	}
	isRefit := func(o option) bool { return o.member == newShape }
	if anyModel.Reason != "" || !d.Sized() || slices.ContainsFunc(d.options, isRefit) || item.Whole && d.wanted > 1 {
		return anyModel
	}
	return planner.Diagnosis{
		Reason: "only another GPU model has room, and the group cannot run on two models at once",
		Busy:   true,
		Help: "stop the job and run it again, " +
			"or see docs/tasks/size-in-gib.md for what keeps a group from being split",
	}
}

func (r *Round) explain(item *Item) planner.Diagnosis {
	say := func(help, format string, args ...any) planner.Diagnosis {
		return planner.Diagnosis{Reason: fmt.Sprintf(format, args...), Help: help}
	}
	wait, team := item.Wait, item.Team
	bound := quota.Describe(wait.Bound, wait.Model)
	switch {
	case item.Note.Paused == NotPlaced && item.Job.Kind == nomad.JobTypeService:
		return say(`see "nomad job status"; if its deployment has failed, revert the job`, NotPlaced)
	case item.Note.Paused != "":
		return say("", "%s", item.Note.Paused)
	case item.isStopping():
		return say("", "its previous allocations are stopping")
	case item.awaitsSibling:
		return say("to run the groups side by side, submit them as separate jobs",
			"it starts when the job's other groups are done, because Nomad would run their finished allocations again")
	case item.mustNotChange() && item.anyMember(member.isCapped):
		return say("to run more at once, submit the work as separate jobs or dispatch it",
			"it runs %d at a time, because Nomad would run its finished allocations again if that were raised",
			item.demands[0].members[0].Cap.Allocations)
	case item.mustNotChange():
		return say("", "Nomad places the rest of it as room becomes free")
	case wait.Cause == "":
		return say("", "it is starting")
	case wait.Cause == quota.OverLimit && wait.Bound == 0:
		return say("ask for a higher limit", "%s has a limit of %s", team, bound)
	case item.UpdateHeld && wait.Cause == quota.OverLimit:
		return say("lower the count or the size, revert the job, or ask for a higher limit",
			"its update needs %s in all, which is more than the limit of %s that %s has",
			quota.Describe(wait.Needed, ""), bound, team)
	case item.UpdateHeld:
		return say(r.limitHelp(item), "its update needs %s more, and %s is using %s of its limit of %s",
			quota.Describe(wait.Needed, ""), team, wait.Used, bound)
	case wait.Cause == quota.OverLimit:
		return say("request less, or ask for a higher limit",
			"it needs %s at once, which is more than the limit of %s that %s has",
			quota.Describe(wait.Needed, ""), bound, team)
	case wait.Cause == quota.AtLimit && item.Unsteered && wait.Used+wait.Needed <= wait.Bound:
		return say("constrain the parent job's device block to a GPU model, or ask for a higher limit",
			"Nomad could place it on a GPU model on which it would take %s past its limit of %s", team, bound)
	case wait.Cause == quota.AtLimit && wait.Used+wait.Needed <= wait.Bound:
		return say("wait for room on a larger GPU, or ask for a higher limit",
			"only GPU models on which it would take %s past its limit of %s have room", team, bound)
	case wait.Cause == quota.AtLimit && wait.Used >= wait.Bound:
		return say(r.limitHelp(item), "%s is at its limit of %s", team, bound)
	case wait.Cause == quota.AtLimit:
		return say(r.limitHelp(item), "it needs %s, and %s is using %s of its limit of %s",
			quota.Describe(wait.Needed, ""), team, wait.Used, bound)
	case wait.Cause == quota.Evicting && len(item.Victims) > 0:
		return say("", "the leading operator is about to evict other allocations for it")
	case wait.Cause == quota.Evicting:
		return say("", "room is reserved for it, and the allocations there are stopping")
	case wait.Cause == quota.Deferred:
		return say("", "the operator is starting the jobs ahead of it")
	case wait.Cause == quota.NoNode:
		return say("", "no available node is large enough and meets its constraints")
	case len(item.Note.Excluded) > 0:
		return say("", "Nomad rejected the nodes where room could be made: %s",
			slices.Min(slices.Collect(maps.Values(item.Note.Excluded))))
	case wait.Cause == quota.Protected:
		return say("nothing is needed: it starts by itself once a borrower can be evicted", "%s, and %s", noRoom(item),
			r.guaranteeNote(item))
	case r.Quotas == nil:
		return say("wait for another job to end", "%s", noRoom(item))
	}
	return say("", "%s, and %s", noRoom(item), r.guaranteeNote(item))
}

func (r *Round) limitHelp(item *Item) string {
	help := fmt.Sprintf("wait for one of %s's jobs to end, stop one, or ask for a higher limit", item.Team)
	if item.IsRunning() && item.demands[0].Sized() && len(r.fleet.kinds) > 1 {
		help += "; a size counts as less on a larger GPU, so if one has room, stop this job and run it again"
	}
	return help
}

func noRoom(item *Item) string {
	switch missing := item.Missing(); {
	case item.kind == gangKind && missing > 1:
		return fmt.Sprintf("there is no room for all of its %d allocations at once", missing)
	case item.kind == groupKind && item.demands[0].Unsized.DistinctHosts && item.IsRunning():
		return "no other node has room, as distinct_hosts requires"
	}
	return "no GPU has room"
}

// guaranteeNote says why nobody is being evicted for an item.
func (r *Round) guaranteeNote(item *Item) string {
	wait := item.Wait
	bound := quota.Describe(wait.Bound, wait.Model)
	switch {
	case wait.Cause == quota.Protected:
		return fmt.Sprintf("borrowers have yet to reach their minimum run time, the first of them in %s",
			max(wait.Until.Sub(r.Now), time.Second).Round(time.Second))
	case wait.Cause == quota.MayReclaim:
		return fmt.Sprintf("it is within %s's guarantee of %s, so borrowers are evicted if that makes room", item.Team,
			bound)
	case wait.Cause == quota.NoVictim:
		return fmt.Sprintf("it is within %s's guarantee of %s, but evicting borrowers would not make room", item.Team,
			bound)
	case wait.Bound == 0:
		return fmt.Sprintf("%s has no guarantee for it, so it can only borrow idle GPUs", item.Team)
	}
	return fmt.Sprintf("it would take %s past its guarantee of %s, so it can only borrow idle GPUs", item.Team, bound)
}
