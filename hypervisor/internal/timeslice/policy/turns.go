// Package policy decides which tenant may launch work on each card. It does no I/O and reads no clock.
//
// While a card's load is low its tenants all launch as they like, and the driver slices its time.
// Once it is high they take turns, and a [Policy] says whose is next.
package policy

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
)

// Place names a tenant on a device.
type Place struct {
	Tenant, Device string
}

// Terms are what a tenant's grants give it of a device.
type Terms struct {
	// Request is the part of the device's time that is guaranteed, from 0 to 1.
	Request float64
	QoS     device.QoS
	// Capped means that the tenant has a limit, which it keeps to by itself.
	Capped bool
}

// Report is what one process says of itself.
type Report struct {
	// Running means that it has work on the device; Waiting, that it wants a turn.
	Running, Waiting bool
	// Load, if not nil, is the part of the device's time that it has lately wanted.
	Load *float64
	// Gaps is the time between its kernels since the last report, which is not its to pay for.
	Gaps time.Duration
}

// Mode is what a tenant is told to do on a device. The values are those of the limits file.
type Mode uint8

// The modes.
const (
	// Free is for a tenant with no rival. It measures and reports nothing.
	Free Mode = iota
	// Watched is for one that has a rival. It reports its load.
	Watched
	Wait
	Go
)

// Order is a mode, with the most work that may be in flight in a turn.
type Order struct {
	Mode   Mode
	Window time.Duration
}

// Change is a new order for a place.
type Change struct {
	Place
	Order
}

// Table is the state of a host's cards. It is not safe for concurrent use.
type Table struct {
	policy   Policy
	cards    []*card
	tenants  []*tenant
	counted  time.Time // when time was last charged
	arrivals int
}

// NewTable returns a table with no tenants.
func NewTable(policy Policy) *Table {
	return &Table{policy: policy}
}

// Report takes a report from a process, which is any number that the tenant's others do not have.
func (t *Table) Report(now time.Time, place Place, terms Terms, process int, report Report) {
	t.account(now)
	s := t.seat(place)
	s.Terms = terms
	s.hear(now, process, report)
	// A tenant is believed for a tenth of its time at most.
	t.charge(s, -min(report.Gaps, s.sinceReport/10))
	s.sinceReport = 0
}

// Leave forgets a process. A tenant goes from a device with its last one.
func (t *Table) Leave(now time.Time, process int) (gone []Place) {
	t.account(now)
	for _, c := range t.cards {
		c.seats = slices.DeleteFunc(c.seats, func(s *seat) bool {
			if delete(s.voices, process); len(s.voices) > 0 {
				return false
			}
			gone = append(gone, s.Place)
			s.tenant.seats = slices.DeleteFunc(s.tenant.seats, func(other *seat) bool { return other == s })
			if c.holder == s.tenant {
				c.holder = nil
			}
			return true
		})
	}
	t.cards = slices.DeleteFunc(t.cards, func(c *card) bool { return len(c.seats) == 0 })
	t.tenants = slices.DeleteFunc(t.tenants, func(each *tenant) bool { return len(each.seats) == 0 })
	return gone
}

// Decide returns the orders that have changed, and how soon it must be called again if nothing is
// heard meanwhile. That is zero if it need not be.
func (t *Table) Decide(now time.Time) (changes []Change, again time.Duration) {
	t.account(now)
	for _, c := range t.cards {
		for _, s := range c.seats {
			if slept, woke := s.sum(now); woke {
				t.wake(s, slept)
			}
		}
		c.weigh(now)
	}
	t.engage(now)
	t.choose(now)
	for _, c := range t.cards {
		for _, s := range c.seats {
			if order := s.deserves(now); order != s.order {
				s.order, s.orderedAt = order, now
				changes = append(changes, Change{s.Place, order})
			}
			if pause := s.patience(now); pause > 0 && (again == 0 || pause < again) {
				again = pause
			}
		}
	}
	return changes, again
}

// TimeSliced returns the devices that are being time-sliced.
func (t *Table) TimeSliced() (devices []string) {
	for _, c := range t.cards {
		if c.arbitrated {
			devices = append(devices, c.device)
		}
	}
	return devices
}

func (t *Table) seat(place Place) *seat {
	at := slices.IndexFunc(t.tenants, func(each *tenant) bool { return each.name == place.Tenant })
	if at < 0 {
		at, t.tenants = len(t.tenants), append(t.tenants, &tenant{name: place.Tenant})
	}
	owner := t.tenants[at]
	if at := slices.IndexFunc(owner.seats, func(s *seat) bool { return s.Place == place }); at >= 0 {
		return owner.seats[at]
	}
	if at = slices.IndexFunc(t.cards, func(c *card) bool { return c.device == place.Device }); at < 0 {
		at, t.cards = len(t.cards), append(t.cards, &card{device: place.Device})
	}
	s := &seat{Place: place, tenant: owner, card: t.cards[at], voices: map[int]*voice{}}
	owner.seats, s.card.seats = append(owner.seats, s), append(s.card.seats, s)
	return s
}
