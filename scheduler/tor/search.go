package tor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// rack is a ToR during one search.
type rack struct {
	ToR
	free []slot
	// own is set if the job has a surviving member here.
	own bool
}

// slot is a server together with its ToR.
type slot struct {
	Server
	rack *rack
}

// search holds the input of one placement.
type search struct {
	racks     []*rack
	width     int // servers per ToR
	shareable int // shared ToRs per job
	class     class
	survivors []slot
	need      int
}

// choice is a handler's result: exactly the servers that are needed, in rank order, or the reason why there are none.
type choice struct {
	ok     bool
	slots  []slot
	states map[string]State // those that the choice sets
	reason string
}

func wait(format string, args ...any) choice {
	return choice{reason: fmt.Sprintf(format, args...)}
}

func take(slots []slot, how string) choice {
	var names []string
	for _, slot := range slots {
		if !slices.Contains(names, slot.rack.Name) {
			names = append(names, slot.rack.Name)
		}
	}
	return choice{ok: true, slots: slots, reason: how + ": " + strings.Join(names, ", ")}
}

func newSearch(f Fabric, job Job) (*search, error) {
	if job.Members < 1 {
		return nil, fmt.Errorf("a job needs at least one member, not %d", job.Members)
	}
	ranks := map[string]int{}
	for _, rank := range slices.Sorted(maps.Keys(job.Running)) {
		name := job.Running[rank]
		if rank < 0 || rank >= job.Members {
			return nil, fmt.Errorf("a job of %d members has no rank %d", job.Members, rank)
		}
		if other, taken := ranks[name]; taken {
			return nil, fmt.Errorf("ranks %d and %d are both on server %.40q", other, rank, name)
		}
		ranks[name] = rank
	}

	s := &search{
		width:     max(f.ServersPerToR, 1),
		shareable: min(max(f.SharedToRs, 1), 2),
		need:      job.Members - len(ranks),
	}
	for _, tor := range f.ToRs {
		r := &rack{ToR: tor}
		for _, server := range tor.Servers {
			if _, running := ranks[server.Name]; running {
				r.own = true
				s.survivors = append(s.survivors, slot{server, r})
				delete(ranks, server.Name)
			} else if server.Free {
				r.free = append(r.free, slot{server, r})
			}
		}
		s.racks = append(s.racks, r)
	}
	if len(ranks) > 0 {
		name := slices.Min(slices.Collect(maps.Keys(ranks)))
		return nil, fmt.Errorf("rank %d runs on server %.40q, which is not in the topology", ranks[name], name)
	}
	return s, nil
}

// where returns the racks that pass a test, in the order of the topology.
func (s *search) where(keep func(*rack) bool) []*rack {
	return slices.DeleteFunc(slices.Clone(s.racks), func(r *rack) bool { return !keep(r) })
}

func (s *search) own() []*rack {
	return s.where(func(r *rack) bool { return r.own })
}

func fewestFirst(racks []*rack) []*rack {
	return slices.SortedStableFunc(slices.Values(racks), func(a, b *rack) int {
		return cmp.Compare(len(a.free), len(b.free))
	})
}

func mostFirst(racks []*rack) []*rack {
	return slices.SortedStableFunc(slices.Values(racks), func(a, b *rack) int {
		return cmp.Compare(len(b.free), len(a.free))
	})
}

// freeOf lists the free servers, rack by rack.
func freeOf(racks []*rack) (slots []slot) {
	for _, r := range racks {
		slots = append(slots, r.free...)
	}
	return slots
}

// tightest returns the first of the racks with the fewest free servers that still hold n, or nil.
func tightest(racks []*rack, n int) (best *rack) {
	for _, r := range racks {
		if len(r.free) >= n && (best == nil || len(r.free) < len(best.free)) {
			best = r
		}
	}
	return best
}

func (s *search) anywhere() choice {
	free := freeOf(s.racks)
	if len(free) < s.need {
		return wait("the job has no ToR affinity; it needs %d free servers, and there are %d", s.need, len(free))
	}
	return choice{ok: true, slots: free[:s.need], reason: "the job has no ToR affinity, so any free servers can be " +
		"used"}
}

// singleLayer keeps a job under one ToR, through any number of replacements.
func (s *search) singleLayer() choice {
	if len(s.survivors) > 0 {
		return s.besideSurvivors()
	}
	return s.underOne()
}

// underOne takes the ToR that the job fills best. A tie goes to the last.
func (s *search) underOne() choice {
	racks := slices.Clone(s.racks)
	slices.Reverse(racks)
	if best := tightest(racks, s.need); best != nil {
		return take(best.free[:s.need], "under one ToR")
	}
	return s.noSingleToR()
}

func (s *search) noSingleToR() choice {
	if s.need > s.width {
		return wait("%d members must be under one ToR, and a ToR has only %d servers", s.need, s.width)
	}
	return wait("%d members must be under one ToR, and none has more than %d free servers",
		s.need, len(mostFirst(s.racks)[0].free))
}

// besideSurvivors uses only the ToRs that already have a member of the job.
func (s *search) besideSurvivors() choice {
	free := freeOf(s.own())
	if len(free) < s.need {
		return wait("the job must stay under its ToR, where it needs %d free servers but found %d", s.need, len(free))
	}
	return take(free[:s.need], "next to the surviving members")
}
