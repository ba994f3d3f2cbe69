package policy

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
)

const (
	// tick is how often a process that has work reports. One that is silent for silence is stopped.
	tick    = 50 * time.Millisecond
	silence = 5 * tick
	// A tenant that has not taken up its turn in answerTime loses it.
	answerTime = 10 * time.Millisecond
	// To a policy, a shorter pause than leastSleep is no sleep.
	leastSleep = 500 * time.Microsecond
	// A tenant is a rival for so long after its last work; an urgent one for longer, so that turns are
	// still being taken when it is back.
	rivalry, urgentRivalry = 2 * time.Second, 10 * time.Second

	// The turn can pass only as fast as the work in flight ends. A narrow window wakes the tenant more often.
	wideWindow, narrowWindow = 4 * time.Millisecond, 400 * time.Microsecond
)

// voice is what a process last said.
type voice struct {
	running, waiting bool
	load             float64
	heardAt          time.Time
}

// seat is a tenant on a card.
type seat struct {
	Place
	Terms
	tenant *tenant
	card   *card

	voices map[int]*voice
	// These sum the voices up.
	running, waiting bool
	load             float64
	// When it last had work, and last came back from having none.
	activeAt, wokeAt time.Time

	order     Order
	orderedAt time.Time

	account
}

func (s *seat) hear(now time.Time, process int, report Report) {
	v := s.voices[process]
	if v == nil {
		v = &voice{}
		s.voices[process] = v
	}
	v.running, v.waiting, v.heardAt = report.Running, report.Waiting, now
	if report.Load != nil {
		v.load = *report.Load
	}
}

// sum brings the seat up to date with its voices, and says whether it has just come back from a sleep.
func (s *seat) sum(now time.Time) (slept time.Duration, woke bool) {
	// Nothing is heard from a free tenant, so it must be taken to be at work.
	if s.running || s.waiting || (s.order.Mode == Free && !s.activeAt.IsZero()) {
		s.activeAt = now
	}
	absent := s.order.Mode == Go && s.waiting && !s.running && now.Sub(s.orderedAt) >= answerTime
	s.running, s.waiting, s.load = false, false, 0
	for _, v := range s.voices {
		if now.Sub(v.heardAt) >= silence || (absent && v.heardAt.Before(now)) {
			*v = voice{}
		}
		s.running, s.waiting, s.load = s.running || v.running, s.waiting || v.waiting, min(s.load+v.load, 1)
	}
	// Outside turns, only the load shows work that comes and goes between reports.
	if !s.running && !s.waiting && !s.activeAt.IsZero() && (s.load == 0 || s.card.arbitrated) {
		return 0, false
	}
	slept, s.activeAt = now.Sub(s.activeAt), now
	if slept > 0 {
		s.wokeAt = now
	}
	return slept, slept >= leastSleep
}

func (s *seat) isRival(now time.Time) bool {
	if s.QoS.Level() >= device.QoSHigh {
		return now.Sub(s.activeAt) < urgentRivalry
	}
	return now.Sub(s.activeAt) < rivalry
}

// mayCutIn reports whether a seat that wakes may start before the holder's work is over. A capped
// tenant would be charged for that work too, so it does only if it is the more urgent.
func (s *seat) mayCutIn(holder *seat) bool {
	return !s.Capped || s.QoS.Level() > holder.QoS.Level()
}

// deserves returns the order that a seat should have now.
func (s *seat) deserves(now time.Time) Order {
	others := func(test func(*seat) bool) bool {
		return slices.ContainsFunc(s.card.seats, func(other *seat) bool { return other != s && other.isRival(now) && test(other) })
	}
	switch {
	case !s.card.arbitrated && len(s.card.seats) > 1 && (!s.isRival(now) || others(func(*seat) bool { return true })):
		return Order{Mode: Watched}
	case !s.card.arbitrated:
		return Order{Mode: Free}
	case s.card.holder != s.tenant || s.tenant.began.IsZero():
		return Order{Mode: Wait}
	case others(func(other *seat) bool { return !other.running && !other.waiting && other.mayCutIn(s) }):
		return Order{Go, narrowWindow}
	default:
		return Order{Go, wideWindow}
	}
}

// patience returns how long a seat can go with no decision, or zero for ever.
func (s *seat) patience(now time.Time) time.Duration {
	const review = 4 * time.Millisecond
	holder := s.card.holder
	switch {
	case s.order.Mode == Go && s.waiting && !s.running:
		return answerTime
	case s.order.Mode == Wait && s.waiting && holder != nil:
		return max(min(holder.began.Add(holder.quantum).Sub(now), tick), review)
	case s.card.arbitrated || (s.order.Mode == Watched && s.isRival(now)):
		return tick
	default:
		return 0
	}
}
