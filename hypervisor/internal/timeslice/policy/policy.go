package policy

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/device"
)

// Policy orders the tenants that want a card. Under each, those that are within their guarantee come
// before those that are not, so a policy decides who is first and who gets the spare time.
type Policy interface {
	fmt.Stringer
	// wake is told that a seat has work again, and charge that it has used the card.
	wake(s *seat, slept time.Duration)
	charge(s *seat, used time.Duration)
	rank(s *seat, now time.Time) rank
	// quantum is how long a turn that begins now is safe from tenants that were already waiting.
	quantum(s *seat) time.Duration
}

// Parse reads the name of a policy, in any letter case.
func Parse(name string) (Policy, error) {
	for _, policy := range []Policy{Fair{}, FIFO{}, MLFQ{}} {
		if strings.EqualFold(strings.TrimSpace(name), policy.String()) {
			return policy, nil
		}
	}
	return nil, fmt.Errorf("%.40q is no scheduler; use fair, fifo or mlfq", name)
}

// rank is compared field by field, and the lower goes first.
type rank struct {
	beyondGuarantee, class int
	value                  time.Duration
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.beyondGuarantee, other.beyondGuarantee), cmp.Compare(r.class, other.class), cmp.Compare(r.value, other.value))
}

func rankOf(s *seat, class int, value time.Duration) rank {
	if s.credit > 0 {
		return rank{0, class, value}
	}
	return rank{1, class, value}
}

const standardQuantum = 20 * time.Millisecond

// Fair divides a card in proportion to requests. Within their guarantees, a higher QoS goes first.
type Fair struct{}

func (Fair) String() string { return "fair" }

// A sleeper may be a quantum behind the others when it wakes, and no more.
func (Fair) wake(s *seat, _ time.Duration) {
	s.virtual = max(s.virtual, s.card.floor-scaled(standardQuantum, 1/s.Request))
}

func (Fair) charge(s *seat, used time.Duration) {
	s.virtual = min(s.virtual+scaled(used, 1/s.Request), s.card.floor+scaled(mostOwed, 1/s.Request))
}

func (Fair) rank(s *seat, _ time.Time) rank {
	if s.credit > 0 {
		return rankOf(s, -int(s.QoS.Level()), s.virtual-s.card.floor)
	}
	return rankOf(s, 0, s.virtual-s.card.floor)
}

func (Fair) quantum(*seat) time.Duration { return standardQuantum }

// FIFO gives the spare time to the tenant that has had work for longest.
type FIFO struct{}

func (FIFO) String() string                 { return "fifo" }
func (FIFO) wake(*seat, time.Duration)      {}
func (FIFO) charge(*seat, time.Duration)    {}
func (FIFO) rank(s *seat, _ time.Time) rank { return rankOf(s, s.arrival, 0) }
func (FIFO) quantum(*seat) time.Duration    { return standardQuantum }

// MLFQ is a multi-level feedback queue. QoS sets a tenant's first level. It sinks by one for each
// allotment that it uses, and is back at the first after a sleep as long as its last burst. On one
// level tenants take turns.
type MLFQ struct{}

// There is a level for each QoS, and one below them all.
var allotments = [...]time.Duration{10 * time.Millisecond, 20 * time.Millisecond, 30 * time.Millisecond, 40 * time.Millisecond, 50 * time.Millisecond}

func (MLFQ) String() string { return "mlfq" }

func (MLFQ) wake(s *seat, slept time.Duration) {
	if slept >= min(s.burst, absence) {
		s.level, s.atLevel = int(device.QoSCritical-s.QoS.Level()), 0
	}
	s.burst = 0
}

func (MLFQ) charge(s *seat, used time.Duration) {
	s.burst += used
	if s.atLevel += used; s.atLevel >= allotments[s.level] {
		s.level, s.atLevel = min(s.level+1, len(allotments)-1), 0
	}
}

func (MLFQ) rank(s *seat, now time.Time) rank { return rankOf(s, s.level, s.servedAt.Sub(now)) }
func (MLFQ) quantum(s *seat) time.Duration    { return allotments[s.level] }
