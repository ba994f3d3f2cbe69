package quota

import (
	"cmp"
	"container/heap"
	"slices"
)

// turn is a team's place in [Pass.serveInTurn].
type turn struct {
	team *team
	// queue has its workloads that may still start, in order.
	queue []*workload
	score float64
}

// turns is a heap. Of two teams with the same score, the one with the greater weight is first, and then the one whose
// workload has waited longer.
type turns []*turn

func (q turns) Len() int      { return len(q) }
func (q turns) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q turns) Less(i, j int) bool {
	a, b := q[i], q[j]
	return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(b.team.weight[overall], a.team.weight[overall]),
		a.queue[0].Since.Compare(b.queue[0].Since), cmp.Compare(a.team.name, b.team.name)) < 0
}
func (q *turns) Push(next any) { *q = append(*q, next.(*turn)) }
func (q *turns) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// serveInTurn keeps giving the team with the lowest score one start. A workload that cannot be served is passed over,
// so it holds up nothing behind it.
func (p *Pass) serveInTurn(teams []*team, score func(*team) float64, serve func(*workload) bool) {
	var order turns
	for _, t := range teams {
		queue := slices.DeleteFunc(slices.Clone(t.workloads), func(w *workload) bool { return w.missing == 0 })
		if len(queue) > 0 {
			heap.Push(&order, &turn{t, queue, score(t)})
		}
	}
	for len(order) > 0 {
		next := heap.Pop(&order).(*turn)
		for len(next.queue) > 0 && (next.queue[0].missing == 0 || !serve(next.queue[0])) {
			next.queue = next.queue[1:]
		}
		if len(next.queue) > 0 {
			next.score = score(next.team)
			heap.Push(&order, next)
		}
	}
}

// serveOwner starts a workload that is within its team's guarantee in a scope, or else makes room for it.
func (p *Pass) serveOwner(w *workload, s int, teams []*team) bool {
	budget := func(when horizon) amounts {
		room := w.team.headroom(when)
		room[s] = min(room[s], w.team.guarantee[s]-w.team.used[s])
		return room
	}
	if !w.reach.has(s) || w.least[overall] > budget(soon)[s] {
		return false
	}
	// Nobody is evicted for a workload that can start elsewhere, even if it has to borrow there.
	if p.try(w, &search{when: now, scope: s, budget: budget(now), guaranteed: true}) || p.lend(w, overall) {
		return true
	}
	reclaim := &evictor{reason: ForGuarantee, claimant: w, scope: s, teams: teams}
	return p.try(w, &search{when: soon, scope: s, budget: budget(soon), guaranteed: true, evictor: reclaim})
}

// lend starts a workload in room that is free in a scope.
func (p *Pass) lend(w *workload, s int) bool {
	free := &search{when: now, scope: s, budget: w.team.headroom(now)}
	defer func() { w.limitedIn = free.overBudget }()
	return p.try(w, free)
}

// preemptByPriority makes room for a team's workloads among its own, on a node and within its limits.
func (p *Pass) preemptByPriority(t *team) {
	var priority int
	var evictable amounts
	for _, w := range t.workloads {
		if !w.Preempts || w.Reclaimed || w.missing == 0 {
			continue
		}
		e := &evictor{reason: ForPriority, claimant: w}
		for w.missing > 0 {
			if evictable == nil || priority != w.basePriority() {
				priority, evictable = w.basePriority(), e.evictable()
			}
			budget := t.headroom(soon)
			budget.add(evictable, +1)
			if evictable[overall] == 0 || !p.try(w, &search{when: soon, budget: budget, evictor: e}) {
				break
			}
			evictable = nil
		}
	}
}

// try runs a search for a workload's next start, and records what it finds.
func (p *Pass) try(w *workload, s *search) bool {
	s.ledger, s.workload, s.memo = p.ledger, w, p.memo
	if !w.reach.has(s.scope) || w.exceeded(s.budget) >= 0 || w.isLosing() {
		return false
	}
	if s.when == soon && w.Unsteered && w.limitedIn != 0 {
		return false // it could not be released, whatever room were made
	}
	if w.System {
		return s.when == now && p.startSystem(w)
	}
	// Once an owner has been put off, nothing may be lent: it might be the room that the owner needs.
	p.Incomplete = p.starts >= maxStarts || p.claims >= maxClaims
	if p.Incomplete {
		return false
	}
	rollback := p.savepoint()
	if !s.run() {
		return false
	}
	if s.evictor != nil && s.evictor.reason == ForPriority {
		more, ok := p.evictWithinLimits(s.evictor)
		if !ok {
			rollback()
			return false
		}
		s.victims = append(s.victims, more...)
	}
	w.missing--
	if s.when == now {
		w.Start = append(w.Start, s.placements...)
		p.starts++
		return true
	}
	w.Reserved = append(w.Reserved, s.placements...)
	for _, u := range s.victims {
		w.Victims = append(w.Victims, u.victim(s.evictor.reason))
	}
	if len(s.victims) > 0 {
		p.claims++
	}
	return true
}

// startSystem counts a system job against its team's limits. Nomad decides which nodes it fits.
func (p *Pass) startSystem(w *workload) bool {
	w.missing, w.StartsEverywhere = 0, true
	w.team.used.add(w.least, +1)
	p.undo = append(p.undo, func() { w.team.used.add(w.least, -1) })
	return true
}
