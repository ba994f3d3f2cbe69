package tor

import (
	"cmp"
	"slices"
)

// placeV1 tries one ToR, then whole ToRs, then logical ones, and for a normal job any servers. A job
// that crosses never uses a ToR at which another does.
func (s *search) placeV1() choice {
	if found := s.underOne(); found.ok || s.class == fill {
		return found
	}
	open := mostFirst(s.where(func(r *rack) bool { return !r.Crossing }))
	free := freeOf(open)
	if len(free) < s.need {
		return wait("the job needs %d free servers under ToRs that carry no other job's cross-ToR traffic, "+
			"but found %d", s.need, len(free))
	}
	rows := (s.need + s.width - 1) / s.width
	if len(open) >= rows && len(open[rows-1].free) == s.width {
		return take(free[:s.need], "under whole ToRs")
	}
	if slots := s.logicalToRs(free, rows); slots != nil {
		return take(slots, "spread evenly over the slices")
	}
	if s.class == large {
		return wait("the %d free servers do not spread %d members evenly over the %d slices",
			len(free), s.need, s.width)
	}
	return take(free[:s.need], "regardless of slices")
}

// logicalToRs fills rows that have at most one server of each slice, from whichever ToRs. All but the
// last row must be full. It returns nil if they cannot be.
func (s *search) logicalToRs(free []slot, rows int) (slots []slot) {
	columns := make([][]slot, s.width)
	for _, slot := range free {
		columns[slot.Slice] = append(columns[slot.Slice], slot)
	}
	slices.SortStableFunc(columns, func(a, b []slot) int { return cmp.Compare(len(b), len(a)) })
	rest := s.need - (rows-1)*s.width
	if len(columns[rest-1]) < rows || len(columns[s.width-1]) < rows-1 {
		return nil
	}
	row := func(index, length int) (slots []slot) {
		for _, column := range columns[:length] {
			slots = append(slots, column[index])
		}
		slices.SortFunc(slots, func(a, b slot) int { return cmp.Compare(a.Slice, b.Slice) })
		return slots
	}
	if s.need < s.width {
		// The last row that is long enough leaves the fuller ones to larger jobs.
		return row(len(columns[rest-1])-1, rest)
	}
	for index := range rows - 1 {
		slots = append(slots, row(index, s.width)...)
	}
	return append(slots, row(rows-1, rest)...)
}

// replaceV1 keeps a job under its one ToR if it can, and otherwise refills the least used slices.
func (s *search) replaceV1() choice {
	if own := s.own(); len(own) == 1 || s.class == fill {
		// Leaving a ToR at which another job crosses would make two cross there.
		if found := s.besideSurvivors(); found.ok || s.class == fill || own[0].Crossing {
			return found
		}
	}
	used := make([]int, s.width)
	for _, survivor := range s.survivors {
		used[survivor.Slice]++
	}
	free := slices.Concat(
		freeOf(s.where(func(r *rack) bool { return r.own && !r.Crossing })),
		freeOf(s.where(func(r *rack) bool { return !r.own && !r.Crossing })),
	)
	var slots []slot
	for range s.need {
		if len(free) == 0 {
			return wait("too few servers are free under ToRs that carry no other job's cross-ToR traffic")
		}
		best := slices.MinFunc(free, func(a, b slot) int {
			return cmp.Or(cmp.Compare(used[a.Slice], used[b.Slice]), cmp.Compare(a.Slice, b.Slice))
		})
		if least := slices.Min(used); s.class == large && used[best.Slice] > least {
			return wait("no server is free in a least used slice, such as %d, under a ToR that carries no other "+
				"job's cross-ToR traffic", slices.Index(used, least))
		}
		used[best.Slice]++
		slots = append(slots, best)
		free = slices.DeleteFunc(free, func(other slot) bool { return other == best })
	}
	return take(slots, "in the least used slices")
}
