package swap

import (
	"context"
	"time"
)

const (
	// A tenant gets a quarter more than it needs, up to maxHeadroom, so that it need not ask at each small allocation.
	maxHeadroom = 128 << 20
	// reservationPeriod is how often a tenant that is not waiting may be refused.
	reservationPeriod = time.Second
)

// unswappableState follows a holding's requests for more unswappable memory.
type unswappableState struct {
	// refused is the request that has failed. It stands until no call is waiting for more.
	refused uint64
	askAt   time.Time
}

// reservation is a request to the ledger, which may have to wait for the disk.
type reservation struct {
	grantID  string
	position int
	bytes    uint64
}

// askForUnswappable passes on the smallest need that the ledger does not yet cover: that of a blocked call, or what
// the driver has already taken. The caller holds s.mu.
func (s *Swapper) askForUnswappable(now time.Time, t *tenant) {
	for at, h := range t.view.Holdings {
		state := &t.unswappable[at]
		var wanted uint64
		for _, p := range t.processes {
			if bytes := p.Devices[at].WantedUnswappable; bytes > h.Reserved && (wanted == 0 || bytes < wanted) {
				wanted = bytes
			}
		}
		if wanted == 0 {
			state.refused = 0
			if now.Before(state.askAt) {
				continue
			}
			wanted, state.askAt = h.Unswappable, now.Add(reservationPeriod)
		}
		wanted = min(wanted, h.Limit)
		if wanted <= h.Reserved || state.refused != 0 && wanted >= state.refused {
			continue
		}
		select {
		case s.reservations <- reservation{t.grant.ID, at, wanted}:
		default: // a later pass asks again
		}
	}
}

func (s *Swapper) reserveUnswappable(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case r := <-s.reservations:
			s.reserve(r)
		}
	}
}

func (s *Swapper) reserve(r reservation) {
	if s.ReserveUnswappable(r.grantID, r.position, r.bytes+min(r.bytes/4, maxHeadroom)) == nil {
		return
	}
	err := s.ReserveUnswappable(r.grantID, r.position, r.bytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.find(r.grantID); t != nil && err != nil {
		s.Log.Warn("a swappable tenant cannot have more unswappable memory", "grant", r.grantID, "reason", err)
		t.unswappable[r.position].refused = r.bytes
		s.notify()
	}
}
