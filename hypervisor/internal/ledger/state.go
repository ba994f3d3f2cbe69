package ledger

import (
	"slices"
	"time"
)

// An ended grant is remembered for endedRetention, unless maxEnded others end after it.
const (
	endedRetention = time.Hour
	maxEnded       = 256
)

// Reader gives the current state. It takes no lock.
type Reader interface {
	State() *State
}

// State is a host's grants at one moment. It is never changed once it is published, so readers may keep it.
type State struct {
	// Revision grows with every change.
	Revision uint64
	// Grants are the live ones, oldest first.
	Grants []Grant
	ended  []*endedGrant
}

type endedGrant struct {
	Grant
	at time.Time
}

// Find returns the live grant with an ID.
func (s *State) Find(id string) (Grant, bool) {
	if at := s.position(id); at >= 0 {
		return s.Grants[at], true
	}
	return Grant{}, false
}

func (s *State) position(id string) int {
	return slices.IndexFunc(s.Grants, func(g Grant) bool { return g.ID == id })
}

// Known returns the recently ended grants and then the live ones. Processes can outlive their grant, and the
// enforcer attributes them by this list.
func (s *State) Known(now time.Time) []Grant {
	var known []Grant
	for _, ended := range s.ended {
		if now.Sub(ended.at) < endedRetention {
			known = append(known, ended.Grant)
		}
	}
	return append(known, s.Grants...)
}

// Next returns the state that follows when some grants are added or replaced, and others end.
func (s *State) Next(now time.Time, put, end []Grant) *State {
	next := &State{Revision: s.Revision + 1, ended: slices.Clip(s.ended)}
	next.Grants = append(make([]Grant, 0, len(s.Grants)+len(put)), s.Grants...)
	for _, grant := range put {
		grant.Revision = next.Revision
		if at := next.position(grant.ID); at >= 0 {
			next.Grants[at] = grant
		} else {
			next.Grants = append(next.Grants, grant)
		}
	}
	for _, grant := range end {
		next.Grants = slices.DeleteFunc(next.Grants, func(g Grant) bool { return g.ID == grant.ID })
		next.ended = append(next.ended, &endedGrant{grant, now})
	}
	next.ended = next.ended[max(len(next.ended)-maxEnded, 0):]
	return next
}

// HasAnyOf returns a test of whether any of some IDs is that of one of these grants. It indexes them at its first
// call, and is for one goroutine.
func HasAnyOf(grants []Grant) func(ids []string) bool {
	var index map[string]bool
	return func(ids []string) bool {
		if index == nil {
			index = make(map[string]bool, len(grants))
			for i := range grants {
				index[grants[i].ID] = true
			}
		}
		return slices.ContainsFunc(ids, func(id string) bool { return index[id] })
	}
}
