package quota

import "slices"

func (p *Pass) explainWaits() {
	for i := range p.workloads {
		for _, u := range p.workloads[i].units {
			ripe := u.started.Add(p.config.MinRunTime)
			if ripe.After(p.at) && u.team.borrows(u) && (p.nextVictim.IsZero() || ripe.Before(p.nextVictim)) {
				p.nextVictim = ripe
			}
		}
	}
	for i := range p.workloads {
		p.explainWait(&p.workloads[i])
	}
}

// borrows reports whether the team is over its guarantee in any scope that a unit is in.
func (t *team) borrows(u *unit) bool {
	for s, amount := range u.uses {
		if amount > 0 && t.borrowed(s) > 0 {
			return true
		}
	}
	return false
}

func (p *Pass) explainWait(w *workload) {
	if len(w.Start) > 0 {
		w.Avoid = p.closedModels(w)
	}
	if w.missing == 0 && len(w.Reserved) == 0 {
		return
	}
	t := w.team
	about := func(cause Cause, s int, bound amounts) Wait {
		return Wait{Cause: cause, Model: p.scopes[s].model, Bound: bound[s], Used: t.used[s], Needed: w.least[overall]}
	}
	guaranteed := w.guaranteedScope()
	switch {
	case len(w.Reserved) > 0:
		w.Wait = Wait{Cause: Evicting}
	case w.reach == 0:
		w.Wait = Wait{Cause: NoNode}
	case w.exceeded(t.limit) >= 0:
		w.Wait = about(OverLimit, w.exceeded(t.limit), t.limit)
	case w.exceeded(t.headroom(now)) >= 0 && w.Replaces == "": // a replacement has its room in the limit already
		s := w.exceeded(t.headroom(now))
		w.Wait = about(AtLimit, s, t.limit)
		w.Wait.Used += t.leaving[s] + t.growing[s]
	case p.Incomplete || w.isLosing():
		w.Wait = Wait{Cause: Deferred}
	case w.limitedIn != 0 && w.Replaces == "":
		w.Wait = about(AtLimit, w.limitedIn.last(), t.limit)
	case guaranteed < 0:
		w.Wait = about(NoRoom, overall, t.guarantee)
	case p.nextVictim.IsZero():
		w.Wait = about(NoVictim, guaranteed, t.guarantee)
	default:
		w.Wait = about(Protected, guaranteed, t.guarantee)
		w.Wait.Until = p.nextVictim
	}
}

// guaranteedScope returns a scope whose guarantee has room for the workload's next start, or -1.
func (w *workload) guaranteedScope() int {
	for s := range w.reach.all {
		if w.team.used[s]+w.least[overall] <= w.team.guarantee[s] {
			return s
		}
	}
	return -1
}

// closedModels returns the models that a workload could run on, has not been given, and has no room in a limit for.
func (p *Pass) closedModels(w *workload) (models []string) {
	given := map[string]bool{}
	for _, placement := range w.Start {
		for _, part := range placement.Parts {
			given[p.nodes[placement.Node].Devices[part.Device].Model] = true
		}
	}
	room := w.team.headroom(now)
	for _, placement := range w.Start {
		shape := w.Requests[placement.Request].Options[placement.Option]
		for b, kinds := range shape.Class.kinds {
			for _, kind := range kinds {
				for s := range p.scopesOf(kind).all {
					added := kind.Cost(shape.Counts[b] * len(w.Start))
					if s == overall { // the same count can be a larger part of another model
						part := placement.Parts[b]
						added -= p.nodes[placement.Node].Devices[part.Device].Cost(part.Count * len(w.Start))
					}
					if !given[kind.Model] && added > max(room[s], 0) {
						models = append(models, kind.Model)
					}
				}
			}
		}
	}
	slices.Sort(models)
	return slices.Compact(models)
}
