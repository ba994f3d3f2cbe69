package quota

import (
	"slices"
	"time"
)

// workload is a [Workload] during a pass.
type workload struct {
	*Workload
	Outcome
	index int
	team  *team
	units []*unit
	// missing is how many more starts it is waiting for: allocations, or one if it is whole.
	missing int
	// least is the least that its next start can cost. It is zero for a model that it can avoid. reach has the scopes
	// that it can run in.
	least amounts
	reach set
	// limitedIn has the scopes whose limits have kept it out of free room.
	limitedIn set
	// growth is nil unless it has an update that uses more.
	growth *growth
}

// load enters a workload's allocations in the ledger.
func (l *ledger) load(w *workload, at time.Time) {
	t := w.team
	for i := range w.Allocations {
		allocation := &w.Allocations[i]
		n, cost := &l.nodes[allocation.Node], l.cost(allocation.Seat)
		if allocation.Leaving {
			n.free[soon].add(allocation.Seat, +1)
			t.leaving.add(cost, +1)
			l.emptying = append(l.emptying, allocation.Node)
			continue
		}
		t.used.add(cost, +1)
		l.addSpans(allocation.Seat, +1)
		if allocation.Promised {
			continue
		}
		if !w.Whole || len(w.units) == 0 {
			w.units = append(w.units, &unit{
				workload: w, team: t, priority: w.Priority, uses: make(amounts, len(cost)), lost: w.Finished,
			})
		}
		u := w.units[len(w.units)-1]
		u.allocations = append(u.allocations, allocation)
		u.uses.add(cost, +1)
		u.lost += cost[overall].Float() * max(at.Sub(allocation.Started), 0).Seconds()
		// A gang's replaced member does not renew its protection, and neither does a system job's new node.
		if len(u.allocations) == 1 || allocation.Started.Before(u.started) {
			u.created, u.started = allocation.Created, allocation.Started
		}
		if !slices.Contains(n.units, u) {
			n.units = append(n.units, u)
		}
	}
	l.loadRequests(w)
}

func (l *ledger) loadRequests(w *workload) {
	w.growth = l.growthOf(w.Workload)
	if len(w.Requests) == 0 {
		return
	}
	w.missing = w.Requests[0].Count
	if w.Whole {
		w.missing = 1
	}
	w.least, w.reach = l.leastCost(w)
}

// markEvictable notes which units have started by a moment, and so have had their minimum run time.
func (t *team) markEvictable(startedBy time.Time) {
	for _, w := range t.workloads {
		for _, u := range w.units {
			u.evictable = !w.System && !w.Unevictable && (u.jumpedQueue || !u.started.After(startedBy))
			if !u.evictable {
				continue
			}
			for _, allocation := range u.allocations {
				t.evictableOn = append(t.evictableOn, allocation.Node)
			}
		}
	}
	slices.Sort(t.evictableOn)
	t.evictableOn = slices.Compact(t.evictableOn)
}

func (w *workload) basePriority() int { return w.Priority - w.Aged }

// step returns how many allocations of a request one start has.
func (w *workload) step(request Request) int {
	if w.Whole {
		return request.Count
	}
	return 1
}

// leastCost returns no scopes if a request can run nowhere.
func (l *ledger) leastCost(w *workload) (least amounts, reach set) {
	least = make(amounts, len(l.scopes))
	for _, request := range w.Requests {
		cost, scopes := l.leastCostOf(request, w.step(request)+request.Extra)
		if scopes == 0 {
			return least, 0
		}
		least.add(cost, +1)
		reach |= scopes
	}
	return least, reach
}

// leastCostOf is [ledger.leastCost] for some allocations of one request.
func (l *ledger) leastCostOf(request Request, count int) (least amounts, reach set) {
	for _, shape := range request.Options {
		if shape.Class.Nodes() == 0 {
			continue
		}
		cost := make(amounts, len(l.scopes))
		for b, kinds := range shape.Class.kinds {
			block, unavoidable := Unlimited, ^set(0)
			for _, kind := range kinds {
				block, unavoidable = min(block, kind.Cost(shape.Counts[b])), unavoidable&l.scopesOf(kind)
				reach |= l.scopesOf(kind)
			}
			cost.addIn(unavoidable, block*GPUs(count))
		}
		if least == nil {
			least = cost
		}
		for s := range cost {
			least[s] = min(least[s], cost[s])
		}
	}
	return least, reach
}

// exceeded returns a scope in which the workload's next start cannot be within a budget, or -1.
func (w *workload) exceeded(budget amounts) int { return w.least.exceeds(budget) }

// placements returns what the pass has started or reserved for it.
func (w *workload) placements() []Placement {
	if len(w.Reserved) == 0 {
		return w.Start
	}
	return slices.Concat(w.Start, w.Reserved)
}

// allowsOption reports whether a request's next allocation may have one of its shapes.
func (w *workload) allowsOption(request Request, option int) bool {
	earlier := w.placements()
	return request.Mixed || len(earlier) == 0 || earlier[0].Option == option
}

// nodesOf returns the nodes that a request for distinct nodes cannot have, because the workload is there already.
func (w *workload) nodesOf(request Request) map[int]bool {
	if !request.DistinctNodes || w.Whole {
		return nil
	}
	nodes := map[int]bool{}
	for _, allocation := range w.Allocations {
		nodes[allocation.Node] = nodes[allocation.Node] || !allocation.Leaving
	}
	for _, placement := range w.placements() {
		nodes[placement.Node] = true
	}
	return nodes
}

// hasOwnObstacles reports whether a request can fail where another workload's of the same shape would not.
func (w *workload) hasOwnObstacles(request Request) bool {
	return len(w.Excluded) > 0 || len(w.nodesOf(request)) > 0
}

// isLosing reports whether the pass has evicted any of its allocations.
func (w *workload) isLosing() bool {
	return slices.ContainsFunc(w.units, func(u *unit) bool { return u.evicted && u.allocations[0].ID != w.Replaces })
}

func (u *unit) victim(reason Reason) Victim {
	return Victim{Workload: u.workload.index, Allocations: u.allocations, Reason: reason, Lost: u.lost}
}
