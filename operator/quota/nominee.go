package quota

import "slices"

// serveNominees gives each nominated workload the room that was made for it. A preemptor is not always within its
// guarantee, so that room would otherwise be lent to the next team in turn. Each gets its own seats, since the tightest
// fit for one might be the only fit for another.
func (p *Pass) serveNominees(teams []*team) {
	var displaced []*workload
	for _, t := range teams {
		for _, w := range t.workloads {
			if len(w.Nominated) == 0 {
				continue
			}
			starts := [][]Placement{w.Nominated}
			if !w.Whole {
				starts = slices.Collect(slices.Chunk(w.Nominated, 1))
			}
			for _, seats := range starts {
				if !p.tryNowOrSoon(w, seats) {
					displaced = append(displaced, w)
				}
			}
		}
	}
	for _, w := range displaced {
		p.tryNowOrSoon(w, nil)
	}
}

// markQueueJumpers finds the allocations that Nomad has put in a nominee's room, such as a dispatched job's. Without
// that, each would keep the nominee waiting for another minimum run time.
func (p *Pass) markQueueJumpers() {
	for i := range p.workloads {
		w := &p.workloads[i]
		for _, seat := range w.Nominated {
			if w.missing == 0 || seat.Node >= len(p.nodes) {
				continue
			}
			for _, u := range p.nodes[seat.Node].units {
				holds := func(part Part) bool { return u.on(seat.Node, part.Device) > 0 }
				if u.workload != w && u.created.After(w.NominatedAt) && slices.ContainsFunc(seat.Parts, holds) {
					u.jumpedQueue = true
				}
			}
		}
	}
}

func (p *Pass) tryNowOrSoon(w *workload, seats []Placement) bool {
	return w.missing > 0 && (p.try(w, &search{when: now, budget: w.team.headroom(now), pinned: seats}) ||
		p.try(w, &search{when: soon, budget: w.team.headroom(soon), pinned: seats}))
}

// placePinned takes a request's pinned seats, if they are all still valid and free.
func (s *search) placePinned(r int, request Request) bool {
	missing, taken := s.workload.step(request), s.workload.nodesOf(request)
	for _, pin := range s.pinned {
		if pin.Request != r {
			continue
		}
		if pin.Option >= len(request.Options) || !s.workload.allowsOption(request, pin.Option) || taken[pin.Node] {
			return false
		}
		shape := request.Options[pin.Option]
		c, ok := shape.Class.narrowedTo(pin.Seat)
		if !ok || !s.takeSeat(r, pin.Option, shape, c) {
			return false
		}
		missing--
	}
	return missing == 0
}

// narrowedTo returns a candidate with only a seat's devices. It is false if the class does not have the seat's node.
func (class *Class) narrowedTo(seat Seat) (c candidate, ok bool) {
	whole, ok := class.candidateOn(seat.Node)
	if !ok || len(seat.Parts) != len(class.kinds) {
		return c, false
	}
	c.node = seat.Node
	for b, devices := range whole.devices {
		c.devices = append(c.devices, devices&set(0).with(seat.Parts[b].Device))
	}
	return c, true
}
