package tor

import "slices"

// others returns the ToRs in a state that have room, and no member of the job.
func (s *search) others(state State) []*rack {
	return s.where(func(r *rack) bool { return r.State == state && !r.own && len(r.free) > 0 })
}

// placeV2 tries one ToR, then ToRs of the job's own with the rest under shared ones, and for a normal
// job any shared ToRs at all.
func (s *search) placeV2() choice {
	if s.need < s.width || s.class == fill {
		// A job that does not cross can use what crossing jobs cannot, so it goes there first.
		for _, state := range []State{Exclusive, Unhealthy, Shared, Idle} {
			if best := tightest(s.others(state), s.need); best != nil {
				return take(best.free[:s.need], "under one ToR")
			}
		}
		if s.class == fill {
			return s.noSingleToR()
		}
	}
	found := s.cross(nil, mostFirst(s.others(Idle)), s.shareable)
	if found.ok || s.class == large {
		return found
	}
	return s.fallBack()
}

// cross extends a partial placement across ToRs. It takes whole idle ToRs in order for as long as they fit, and then
// the remainder from at most budget shared ToRs, or else from one more idle ToR.
func (s *search) cross(slots []slot, idle []*rack, budget int) choice {
	shared := mostFirst(s.others(Shared))
	if room := len(slots) + len(freeOf(idle)) + len(freeOf(shared[:min(budget, len(shared))])); room < s.need {
		return wait("%d members need a server, but the idle ToRs and the %d shared ToRs that the job may add have "+
			"capacity for only %d", s.need, budget, room)
	}
	states := map[string]State{}
	for ; len(idle) > 0 && len(slots)+len(idle[0].free) <= s.need; idle = idle[1:] {
		slots = append(slots, idle[0].free...)
		states[idle[0].Name] = Exclusive
	}
	if rest := s.need - len(slots); rest > 0 {
		racks := closestFit(fewestFirst(shared), rest, budget)
		if racks == nil {
			spill := tightest(idle, rest)
			racks, states[spill.Name] = []*rack{spill}, Shared
			if budget == 0 {
				states[spill.Name] = Exclusive
			}
		}
		slots = append(slots, freeOf(racks)[:rest]...)
	}
	found := take(slots, "under exclusive and shared ToRs")
	found.states = states
	return found
}

// closestFit returns the one rack, or with a budget of two the pair, that holds n with the least to
// spare. One rack beats a pair that is as close. The racks come fewest free first.
func closestFit(racks []*rack, n, budget int) (best []*rack) {
	if budget == 0 {
		return nil
	}
	room := 0
	if one := tightest(racks, n); one != nil {
		best, room = []*rack{one}, len(one.free)
	}
	for i := 0; budget > 1 && i < len(racks) && len(racks[i].free) < n; i++ {
		smaller := racks[i]
		larger := tightest(racks[i+1:], n-len(smaller.free))
		if larger != nil && (best == nil || len(smaller.free)+len(larger.free) < room) {
			best, room = []*rack{smaller, larger}, len(smaller.free)+len(larger.free)
		}
	}
	return best
}

// fallBack takes every idle ToR, and then any shared ones whose crowding hurts no large-model job.
func (s *search) fallBack() choice {
	harmless := slices.DeleteFunc(s.others(Shared), func(r *rack) bool { return r.CrossingLarge })
	free := freeOf(slices.Concat(mostFirst(s.others(Idle)), fewestFirst(s.others(Unhealthy)), fewestFirst(harmless)))
	if len(free) < s.need {
		return wait("%d members need a server, "+
			"and only %d are free under ToRs that are neither exclusive nor shared with a large-model job",
			s.need, len(free))
	}
	found := take(free[:s.need], "under more shared ToRs than the strict rule allows")
	found.states = map[string]State{}
	for _, slot := range found.slots {
		found.states[slot.rack.Name] = Unhealthy
		if slot.rack.State == Idle {
			found.states[slot.rack.Name] = Exclusive
		}
	}
	return found
}

// replaceV2 uses the job's own ToRs, the exclusive ones first, and crosses further only within what
// is left of its budget of shared ones.
func (s *search) replaceV2(confined bool) choice {
	if confined || s.class == fill {
		return s.besideSurvivors()
	}
	shared := s.where(func(r *rack) bool { return r.own && (r.State == Shared || r.State == Unhealthy) })
	if len(shared) > s.shareable {
		return wait("the job is under %d shared ToRs, and the limit is %d", len(shared), s.shareable)
	}
	unshared := s.where(func(r *rack) bool { return r.own && !slices.Contains(shared, r) })
	free := freeOf(slices.Concat(unshared, shared))
	if len(free) >= s.need {
		return take(free[:s.need], "next to the surviving members")
	}
	return s.cross(free, fewestFirst(s.others(Idle)), s.shareable-len(shared))
}
