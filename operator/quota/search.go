package quota

import (
	"cmp"
	"slices"
)

// search looks for seats for a workload's next start: one allocation, or all of a whole workload.
type search struct {
	*ledger
	workload *workload
	when     horizon
	// scope is the one that the seats' devices must be in.
	scope int
	// budget is the most that the seats may cost.
	budget amounts
	// guaranteed is set if the budget is that of a guarantee, and not only of the limits.
	guaranteed bool
	// evictor is nil unless the search may evict.
	evictor *evictor
	// pinned, unless empty, are the only seats that will do.
	pinned []Placement
	memo   *memo

	placements []Placement
	victims    []*unit
	// overBudget has the scopes whose budget has ruled out a device that would otherwise have done.
	overBudget set
	// lackedHostRoom is set once CPU or memory has ruled out a node whose devices may have had room.
	lackedHostRoom bool
}

// run reports whether it found the seats. If so, they are taken and the victims are evicted in the ledger.
func (s *search) run() bool {
	rollback := s.savepoint()
	for r, request := range s.workload.Requests {
		if !s.placeRequest(r, request) {
			rollback()
			return false
		}
	}
	return true
}

func (s *search) placeRequest(r int, request Request) bool {
	if len(s.pinned) > 0 {
		return s.placePinned(r, request)
	}
	count := s.workload.step(request)
	for option, shape := range request.Options {
		wanted := need{shape, count, request.DistinctNodes}
		if shape.Class.Nodes() == 0 || !s.workload.allowsOption(request, option) || s.memo.hasFailed(s, wanted) {
			continue
		}
		rollback, before := s.savepoint(), *s
		s.budget, s.overBudget = slices.Clone(s.budget), 0
		if s.placeShape(r, option, request, count) {
			return true
		}
		rollback()
		if s.evictor == nil && count == 1 && !s.lackedHostRoom {
			wanted.CPU, wanted.Cores, wanted.MemoryMB = 0, 0, 0 // it would have failed with any
		}
		overBudget := s.overBudget
		*s = before
		s.overBudget |= overBudget
		if r == 0 && request.Choose == nil && !s.workload.hasOwnObstacles(request) {
			s.memo.addFailure(s, wanted, overBudget)
		}
	}
	return false
}

func (s *search) placeShape(r, option int, request Request, count int) bool {
	shape, taken := request.Options[option], s.workload.nodesOf(request)
	for count > 0 {
		offers := s.offers(shape, taken, count == 1 && request.Choose == nil)
		if s.workload.Unsteered && s.evictor == nil && s.overBudget != 0 {
			return false
		}
		if request.Choose != nil {
			offers = choose(offers, count, request.Choose)
		}
		if !request.DistinctNodes && len(offers) > 0 {
			offers = slices.Repeat(offers[:1], count) // fill the best node, and then look again
		}
		missing := count
		for _, offer := range offers {
			// An earlier seat may have changed the node, the budget or who is a borrower.
			if count > 0 && s.takeSeat(r, option, shape, offer.candidate) {
				count--
			}
		}
		if count == missing || count > 0 && request.DistinctNodes {
			return false
		}
	}
	return true
}

// offer is a node that can take an allocation.
type offer struct {
	candidate
	damage damage
	// cost is what the allocation would count as. It is left out unless the team has a limit.
	cost GPUs
	// leftover is what the first block's device would have free, and slack what the node would.
	leftover, slack int
}

// compareOffers prefers the least damage, then the least cost, and then the tightest fit, which keeps whole GPUs and
// nodes free.
func compareOffers(a, b offer) int {
	return cmp.Or(a.damage.compare(b.damage), cmp.Compare(a.cost, b.cost),
		a.leftover-b.leftover, a.slack-b.slack, a.node-b.node)
}

// offers returns the nodes that can take a shape, best first.
func (s *search) offers(shape Shape, taken map[int]bool, onlyBest bool) (offers []offer) {
	parts := make([]Part, len(shape.Counts))
	candidates := slices.Values(shape.Class.candidates)
	// A whole workload may need free nodes beside those that it evicts from.
	if s.evictor != nil && !s.workload.Whole {
		candidates = s.evictor.prospects(s.ledger, shape.Class, func() *offer {
			if onlyBest && len(offers) > 0 {
				return &offers[0]
			}
			return nil
		})
	}
	for c := range candidates {
		if s.workload.Excluded[c.node] || taken[c.node] {
			continue
		}
		next, ok := s.offerOf(shape, c, parts)
		switch {
		case !ok:
		case !onlyBest || len(offers) == 0:
			offers = append(offers, next)
		case compareOffers(next, offers[0]) < 0:
			offers[0] = next
		}
	}
	slices.SortFunc(offers, compareOffers)
	return offers
}

func (s *search) offerOf(shape Shape, c candidate, parts []Part) (next offer, ok bool) {
	next.candidate = c
	if s.evictor != nil {
		defer s.savepoint()()
		_, next.damage, ok = s.evictor.makeRoom(s, shape, c, parts)
	} else {
		ok = s.fit(shape, c, parts)
	}
	if ok {
		free := s.nodes[c.node].free[s.when].instances
		next.leftover = free[parts[0].Device] - parts[0].Count
		for _, instances := range free {
			next.slack += instances
		}
		if s.workload.team.limit[overall] != Unlimited {
			next.cost = s.nodes[c.node].Devices[parts[0].Device].Cost(parts[0].Count)
		}
	}
	return next, ok
}

// choose returns the offers that a request's Choose picks from the fewest of the best ones.
func choose(offers []offer, count int, pick func(nodes []int) []int) []offer {
	nodes := make([]int, len(offers))
	for i, offer := range offers {
		nodes[i] = offer.node
	}
	if len(nodes) < count || len(pick(nodes)) == 0 {
		return nil
	}
	for size := count; ; size = min(size+1+size/4, len(nodes)) {
		if chosen := pick(nodes[:size]); len(chosen) > 0 {
			return slices.DeleteFunc(offers, func(o offer) bool { return !slices.Contains(chosen, o.node) })
		}
	}
}

func (s *search) takeSeat(r, option int, shape Shape, c candidate) bool {
	seat := Seat{c.node, shape.cpuOn(s.nodes[c.node].Node), shape.MemoryMB, make([]Part, len(shape.Counts))}
	if s.evictor != nil {
		rollback := s.savepoint()
		victims, _, ok := s.evictor.makeRoom(s, shape, c, seat.Parts)
		if !ok {
			rollback()
			return false
		}
		s.victims = append(s.victims, victims...)
	} else if !s.fit(shape, c, seat.Parts) {
		return false
	}
	s.take(s.workload.team, seat, s.when)
	s.budget.add(s.cost(seat), -1)
	s.placements = append(s.placements, Placement{r, option, seat})
	return true
}

func (shape Shape) cpuOn(node *Node) int { return shape.CPU + shape.Cores*node.CoreMHz }

// fit assigns each block to the device with the least room that is enough, and reports whether all have one.
func (s *search) fit(shape Shape, c candidate, parts []Part) bool {
	n := &s.nodes[c.node]
	free := &n.free[s.when]
	hasHostRoom := free.cpu >= shape.cpuOn(n.Node) && free.memoryMB >= shape.MemoryMB
	if !hasHostRoom && (s.lackedHostRoom || s.workload.Unsteered) {
		s.lackedHostRoom = true
		return false
	}
	for b, count := range shape.Counts {
		best, bestFree := -1, 0
		for d := range c.devices[b].all {
			left := free.instances[d] - assigned(parts[:b], d)
			if left >= count && (best < 0 || left < bestFree || s.workload.Unsteered) &&
				s.affords(n, parts[:b], Part{d, count}) {
				best, bestFree = d, left
			}
		}
		if best < 0 {
			return false
		}
		parts[b] = Part{best, count}
	}
	s.lackedHostRoom = s.lackedHostRoom || !hasHostRoom
	return hasHostRoom
}

func assigned(parts []Part, device int) (instances int) {
	for _, part := range parts {
		if part.Device == device {
			instances += part.Count
		}
	}
	return instances
}

// affords reports whether a part is in the search's scope, and within its budget together with a seat's earlier parts.
func (s *search) affords(n *node, earlier []Part, part Part) bool {
	device := n.Devices[part.Device]
	if device.Worth > 0 && !n.scopes[part.Device].has(s.scope) {
		return false
	}
	for scope := range n.scopes[part.Device].all {
		cost := device.Cost(part.Count)
		for _, other := range earlier {
			if n.scopes[other.Device].has(scope) {
				cost += n.Devices[other.Device].Cost(other.Count)
			}
		}
		if cost > s.budget[scope] {
			s.overBudget = s.overBudget.with(scope)
			return false
		}
	}
	return true
}
