package quota

import (
	"slices"
	"time"
)

// horizon is when a node's room is looked at.
type horizon int

const (
	now horizon = iota
	// soon is once the allocations that are leaving have gone.
	soon
)

// room is what a node has free.
type room struct {
	cpu, memoryMB int
	instances     []int
}

func (r *room) add(seat Seat, sign int) {
	r.cpu += sign * seat.CPU
	r.memoryMB += sign * seat.MemoryMB
	for _, part := range seat.Parts {
		r.instances[part.Device] += sign * part.Count
	}
}

// node is a [Node] during a pass.
type node struct {
	*Node
	free [2]room // by horizon
	// scopes has the scopes of each device.
	scopes []set
	// spans has, for each pool, the most GPUs that the allocations which are staying can be on.
	spans []int
	// units have an allocation here.
	units []*unit
}

// unit is what can be evicted: one allocation, or all those of a whole workload.
type unit struct {
	workload         *workload
	team             *team
	priority         int
	allocations      []*Allocation
	uses             amounts
	created, started time.Time
	// lost is in GPU-seconds.
	lost float64
	// evictable is set if it may make room for another: it has had its minimum run time, and nothing forbids it.
	evictable, evicted bool
	// jumpedQueue is set if it has taken room that was made for another workload.
	jumpedQueue bool
}

// on returns how many instances of a device the unit holds.
func (u *unit) on(node, device int) (instances int) {
	for _, allocation := range u.allocations {
		for _, part := range allocation.Parts {
			if allocation.Node == node && part.Device == device {
				instances += part.Count
			}
		}
	}
	return instances
}

// ledger is the nodes' room and the teams' use as a pass has left them so far. A change can be rolled back.
type ledger struct {
	scopes []scope
	nodes  []node
	// emptying has the nodes with an allocation that is leaving. A node may be there twice.
	emptying []int
	// scopesByModel is a cache.
	scopesByModel map[string]set
	undo          []func()
}

func newLedger(scopes []scope, nodes []Node) *ledger {
	l := &ledger{scopes: scopes, nodes: make([]node, len(nodes)), scopesByModel: map[string]set{}}
	for i := range nodes {
		n := &l.nodes[i]
		n.Node = &nodes[i]
		n.scopes, n.spans = make([]set, len(n.Devices)), make([]int, len(n.Devices))
		instances := make([]int, len(n.Devices))
		for d, device := range n.Devices {
			instances[d], n.scopes[d] = device.Free, l.scopesOf(device.Kind)
		}
		n.free = [2]room{{n.CPU, n.MemoryMB, instances}, {n.CPU, n.MemoryMB, slices.Clone(instances)}}
	}
	return l
}

func (l *ledger) scopesOf(kind Kind) set {
	scopes, known := l.scopesByModel[kind.Model]
	if !known {
		for s, scope := range l.scopes {
			if s == overall || MatchesModel(scope.model, kind.Model) {
				scopes = scopes.with(s)
			}
		}
		l.scopesByModel[kind.Model] = scopes
	}
	return scopes
}

// cost returns what a seat counts as in each scope.
func (l *ledger) cost(seat Seat) amounts {
	cost, n := make(amounts, len(l.scopes)), &l.nodes[seat.Node]
	for _, part := range seat.Parts {
		cost.addIn(n.scopes[part.Device], n.Devices[part.Device].Cost(part.Count))
	}
	return cost
}

func (l *ledger) addSpans(seat Seat, sign int) {
	n := &l.nodes[seat.Node]
	for _, part := range seat.Parts {
		n.spans[part.Device] += sign * ceilDiv(part.Count, max(n.Devices[part.Device].Instances, 1))
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// take gives a team a seat. If the seat is free only soon, it uses what is leaving before what is free already.
func (l *ledger) take(t *team, seat Seat, when horizon) {
	n, cost := &l.nodes[seat.Node], l.cost(seat)
	before := n.free[now]
	before.instances = slices.Clone(before.instances)
	n.free[soon].add(seat, -1)
	if when == now {
		n.free[now].add(seat, -1)
	} else {
		n.free[now].cpu = min(before.cpu, n.free[soon].cpu)
		n.free[now].memoryMB = min(before.memoryMB, n.free[soon].memoryMB)
		for d, instances := range n.free[soon].instances {
			n.free[now].instances[d] = min(before.instances[d], instances)
		}
	}
	l.addSpans(seat, +1)
	t.used.add(cost, +1)
	l.undo = append(l.undo, func() {
		n.free[now] = before
		n.free[soon].add(seat, +1)
		l.addSpans(seat, -1)
		t.used.add(cost, -1)
	})
}

// evict marks a unit's allocations as leaving.
func (l *ledger) evict(u *unit) {
	l.setEvicted(u, true)
	emptying := len(l.emptying)
	for _, allocation := range u.allocations {
		l.emptying = append(l.emptying, allocation.Node)
	}
	l.undo = append(l.undo, func() {
		l.setEvicted(u, false)
		l.emptying = l.emptying[:emptying]
	})
}

func (l *ledger) setEvicted(u *unit, evicted bool) {
	sign := -1
	if evicted {
		sign = +1
	}
	u.evicted = evicted
	for _, allocation := range u.allocations {
		l.nodes[allocation.Node].free[soon].add(allocation.Seat, sign)
		l.addSpans(allocation.Seat, -sign)
	}
	u.team.used.add(u.uses, -sign)
	u.team.leaving.add(u.uses, sign)
}

// savepoint returns a function that rolls back the changes that are made after it.
func (l *ledger) savepoint() (rollback func()) {
	mark := len(l.undo)
	return func() {
		for _, undo := range slices.Backward(l.undo[mark:]) {
			undo()
		}
		l.undo = l.undo[:mark]
	}
}
