// Package policy decides which tenant may launch work on each GPU. It does no I/O and reads no clock.
//
// While a GPU's load is low its tenants all launch as they like, and the driver switches between them. Once it is
// high the GPU is time-sliced. A token bucket of credit tells which tenants are still within their guarantee, and
// those go first. A [Policy] orders the rest: by default, weighted fair queueing on virtual runtime. A tenant on
// several GPUs is gang-scheduled, and gets its time slice on all of them at once.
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
	// Capped means that the tenant has a compute limit, which its stub enforces.
	Capped bool
}

// Report is what one process says of itself.
type Report struct {
	// Running means that it has work on the device, and Waiting that it wants a time slice.
	Running, Waiting bool
	// Load, if not nil, is the part of the device's time that it has recently wanted.
	Load *float64
	// Gaps is the idle time between its kernels since the last report, for which it is not charged.
	Gaps time.Duration
}

// Mode is what a tenant is told to do on a device. The values are those of the limits file.
type Mode uint8

// The modes.
const (
	// Uncontended is for a tenant that no other contends with. It measures and reports nothing.
	Uncontended Mode = iota
	// Metered is for one that has a contender, on a GPU that is not time-sliced. It reports its load.
	Metered
	// Wait and Run are for a time-sliced GPU: the time slice is another tenant's, or this one's.
	Wait
	Run
)

// Order is a mode, with the most work that may be in flight during a time slice.
type Order struct {
	Mode   Mode
	Window time.Duration
}

// Change is a new order for a place.
type Change struct {
	Place
	Order
}

// Table is the state of a host's GPUs. It is not safe for concurrent use.
type Table struct {
	policy      Policy
	gpus        []*gpu
	tenants     []*tenant
	lastCharged time.Time
	arrivals    int
}

// NewTable returns a table with no tenants.
func NewTable(policy Policy) *Table {
	return &Table{policy: policy}
}

// Report takes a report from a process, which is any number that the tenant's others do not have.
func (t *Table) Report(now time.Time, place Place, terms Terms, process int, report Report) {
	t.chargeElapsed(now)
	e := t.entityAt(place)
	e.Terms = terms
	e.record(now, process, report)
	// Tenants are not trusted, so the refund for gaps is at most a tenth of what was charged.
	t.charge(e, -min(report.Gaps, e.sinceReport/10))
	e.sinceReport = 0
}

// Leave forgets a process. A tenant goes from a device with its last one.
func (t *Table) Leave(now time.Time, process int) (gone []Place) {
	t.chargeElapsed(now)
	for _, g := range t.gpus {
		g.entities = slices.DeleteFunc(g.entities, func(e *entity) bool {
			delete(e.processes, process)
			if len(e.processes) > 0 {
				return false
			}
			gone = append(gone, e.Place)
			e.tenant.entities = slices.DeleteFunc(e.tenant.entities, func(other *entity) bool { return other == e })
			if g.holder == e.tenant {
				g.holder = nil
			}
			return true
		})
	}
	t.gpus = slices.DeleteFunc(t.gpus, func(g *gpu) bool { return len(g.entities) == 0 })
	t.tenants = slices.DeleteFunc(t.tenants, func(each *tenant) bool { return len(each.entities) == 0 })
	return gone
}

// Decide returns the orders that have changed, and how soon it must be called again if no report comes meanwhile.
// That is zero if it need not be.
func (t *Table) Decide(now time.Time) (changes []Change, again time.Duration) {
	t.chargeElapsed(now)
	for _, g := range t.gpus {
		for _, e := range g.entities {
			if slept, woke := e.aggregate(now); woke {
				t.wake(e, slept)
			}
		}
		g.updateContention(now)
	}
	t.updateTimeSlicing(now)
	t.choose(now)
	for _, g := range t.gpus {
		for _, e := range g.entities {
			if order := e.dueOrder(now); order != e.order {
				e.order, e.orderedAt = order, now
				changes = append(changes, Change{e.Place, order})
			}
			if pause := e.nextDecision(now); pause > 0 && (again == 0 || pause < again) {
				again = pause
			}
		}
	}
	return changes, again
}

// TimeSliced returns the devices that are being time-sliced.
func (t *Table) TimeSliced() (devices []string) {
	for _, g := range t.gpus {
		if g.timeSliced {
			devices = append(devices, g.device)
		}
	}
	return devices
}

// entityAt returns a place's entity. It adds that, its tenant and its GPU if they are new.
func (t *Table) entityAt(place Place) *entity {
	at := slices.IndexFunc(t.tenants, func(each *tenant) bool { return each.name == place.Tenant })
	if at < 0 {
		at = len(t.tenants)
		t.tenants = append(t.tenants, &tenant{name: place.Tenant})
	}
	owner := t.tenants[at]
	if at := slices.IndexFunc(owner.entities, func(e *entity) bool { return e.Place == place }); at >= 0 {
		return owner.entities[at]
	}
	at = slices.IndexFunc(t.gpus, func(g *gpu) bool { return g.device == place.Device })
	if at < 0 {
		at = len(t.gpus)
		t.gpus = append(t.gpus, &gpu{device: place.Device})
	}
	e := &entity{Place: place, tenant: owner, gpu: t.gpus[at], processes: map[int]*processState{}}
	owner.entities = append(owner.entities, e)
	e.gpu.entities = append(e.gpu.entities, e)
	return e
}
