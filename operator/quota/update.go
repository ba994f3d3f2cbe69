package quota

import "slices"

// Update is a new version of a workload that is running. Nomad replaces the allocations itself, and keeps any whose
// replacement has no room, so an update is checked only against the limits.
type Update struct {
	// Requests are for the allocations that will replace the running ones.
	Requests []Request
	// Canaries is how many of the first request's the workload also requests, to run beside the old ones at first.
	Canaries int
	// UnderWay is set once the update has been allowed. It keeps its room in the limits until it is done.
	UnderWay bool
	// Supersedes, unless nil, is the version that the pass had. [Pass.Admit] gives its room to this one.
	Supersedes *Workload
}

// growth is what an update does to its team's use.
type growth struct {
	// total is the least that the new allocations will use, and added is how much more that is than the old ones do.
	total, added amounts
	// kept is the part of added that no request accounts for.
	kept amounts
}

// growthOf returns nil unless a workload's update would use more in some scope.
func (l *ledger) growthOf(w *Workload) *growth {
	if w.Update == nil {
		return nil
	}
	n := len(l.scopes)
	g, old, canaries := growth{make(amounts, n), make(amounts, n), make(amounts, n)}, make(amounts, n), make(amounts, n)
	for i, request := range w.Update.Requests {
		each, reach := l.leastCostOf(request, 1)
		if reach == 0 {
			return nil
		}
		g.total.add(each, request.Count)
		if i == 0 {
			canaries.add(each, w.Update.Canaries)
		}
	}
	for _, allocation := range w.Allocations {
		if !allocation.Leaving {
			old.add(l.cost(allocation.Seat), +1)
		}
	}
	for s := range n {
		g.added[s] = max(g.total[s]-old[s], 0)
		g.kept[s] = max(g.added[s]-canaries[s], 0)
	}
	if slices.Max(g.added) == 0 {
		return nil
	}
	return &g
}

// serveUpdates gives a team's updates their room in its limits before any of its new workloads can take that.
func (p *Pass) serveUpdates(t *team) {
	for _, underWay := range []bool{true, false} {
		for _, w := range t.workloads {
			if w.growth != nil && w.Update.UnderWay == underWay {
				p.serveUpdate(w)
			}
		}
	}
}

// serveUpdate allows an update, or holds all of its workload. Allowing a part would have Nomad stop allocations that
// could not be replaced.
func (p *Pass) serveUpdate(w *workload) {
	t, g := w.team, w.growth
	s := g.added.exceeds(t.headroom(now))
	if s < 0 || w.Update.UnderWay {
		p.addGrowing(t, g.kept, +1)
		return
	}
	w.missing, w.UpdateHeld = 0, true
	w.Wait = Wait{Cause: AtLimit, Model: p.scopes[s].model, Bound: t.limit[s], Used: t.used[s], Needed: g.added[s]}
	if g.total[s] > t.limit[s] {
		w.Wait.Cause, w.Wait.Needed = OverLimit, g.total[s]
	}
}

// admitUpdate is [Pass.serveUpdate] for a workload that has arrived since the pass.
func (p *Pass) admitUpdate(w *workload) {
	for _, old := range w.team.workloads {
		if old.Workload == w.Update.Supersedes && old.growth != nil && !old.UpdateHeld {
			superseded := old.growth
			p.addGrowing(w.team, superseded.kept, -1)
			old.growth = nil
			p.undo = append(p.undo, func() { old.growth = superseded })
		}
	}
	if w.growth != nil {
		p.serveUpdate(w)
	}
}

func (l *ledger) addGrowing(t *team, growth amounts, sign int) {
	t.growing.add(growth, sign)
	l.undo = append(l.undo, func() { t.growing.add(growth, -sign) })
}

// asReplacement serves a workload as if the allocation that it replaces had gone, and its update's room were its own.
// Nomad stops that allocation only once the new one has room, so no other workload may count on that.
func (p *Pass) asReplacement(w *workload, serve func() bool) bool {
	if w.Replaces == "" {
		return serve()
	}
	at := slices.IndexFunc(w.units, func(u *unit) bool { return u.allocations[0].ID == w.Replaces && !u.evicted })
	if at < 0 {
		return false
	}
	rollback, shared := p.savepoint(), p.memo
	p.evict(w.units[at])
	if w.growth != nil {
		p.addGrowing(w.team, w.growth.kept, -1)
	}
	p.memo = newMemo() // the others' failures were without that room
	served := serve()
	p.memo = shared
	if !served {
		rollback()
	} else if w.growth != nil {
		p.addGrowing(w.team, w.growth.kept, +1)
	}
	return served
}
