// Package timeslice divides the time of contended GPUs among their tenants. The arbiter takes the tenants' reports
// from the grants' sockets, has a [policy.Table] decide, and writes the orders into the limits files.
package timeslice

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/timeslice/policy"
)

// heartbeatPeriod is a quarter of the silence after which a tenant stops waiting for its time slice.
const heartbeatPeriod = 250 * time.Millisecond

// LimitsFiles is where orders go. Its calls never block.
type LimitsFiles interface {
	SetTimeSlice(grant ledger.Grant, position int, mode uint8, window time.Duration) error
	Heartbeat(grant ledger.Grant) error
}

var _ LimitsFiles = (*grantdir.Root)(nil)

// Arbiter is safe for concurrent use. It does nothing while no GPU has contending tenants.
type Arbiter struct {
	limits LimitsFiles
	log    *slog.Logger
	timer  *time.Timer
	sliced atomic.Pointer[[]string] // the UUIDs of the time-sliced devices

	mu            sync.Mutex
	table         *policy.Table
	members       map[string]*member // by grant
	conns         map[*conn]bool
	serial        int
	lastHeartbeat time.Time
}

// member is a live grant.
type member struct {
	grant ledger.Grant
	// tenant is set while the grant has connections. Grants that a process holds together are one tenant.
	tenant *tenant
	conns  int
}

type tenant struct {
	name    string
	members []*member
}

// New returns an arbiter that knows no grants.
func New(order policy.Policy, limits LimitsFiles, log *slog.Logger) *Arbiter {
	timer := time.NewTimer(0)
	timer.Stop()
	a := &Arbiter{
		limits: limits, log: log, timer: timer,
		table: policy.NewTable(order), members: map[string]*member{}, conns: map[*conn]bool{},
	}
	a.sliced.Store(new([]string))
	return a
}

// Run ends time slices on time, until ctx ends.
func (a *Arbiter) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.timer.C:
			a.mu.Lock()
			a.decide(time.Now())
			a.mu.Unlock()
		}
	}
}

// Put adds a grant, or updates its compute request, limit and QoS.
func (a *Arbiter) Put(grant ledger.Grant) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.members[grant.ID] == nil {
		a.members[grant.ID] = &member{}
	}
	a.members[grant.ID].grant = grant
}

// Drop admits no more connections through a grant. Those that it has end with their contexts.
func (a *Arbiter) Drop(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.members, id)
}

// TimeSliced returns the UUIDs of the devices that are being time-sliced. It takes no lock.
func (a *Arbiter) TimeSliced() []string { return *a.sliced.Load() }

// terms adds up a tenant's grants on a device.
func (t *tenant) terms(uuid string) (terms policy.Terms) {
	for _, m := range t.members {
		if at := m.grant.Position(uuid); at >= 0 {
			holding := m.grant.Holdings[at]
			terms.Request += float64(holding.Allowed().Compute) / device.WholeCompute
			terms.QoS = max(terms.QoS, m.grant.QoS.Level())
			terms.Capped = terms.Capped || holding.HasComputeLimit()
		}
	}
	const minRequest = 0.001 // what a grant of a few bytes comes to would be no weight at all
	terms.Request = max(terms.Request, minRequest)
	return terms
}

// decide carries out the table's decisions. The caller holds a.mu.
func (a *Arbiter) decide(now time.Time) {
	changes, again := a.table.Decide(now)
	for _, change := range changes {
		a.order(change)
	}
	sliced := a.table.TimeSliced()
	if !slices.Equal(sliced, a.TimeSliced()) {
		a.sliced.Store(new(sliced))
	}
	if again == 0 {
		a.timer.Stop()
		return
	}
	a.timer.Reset(again)
	if now.Sub(a.lastHeartbeat) < heartbeatPeriod {
		return
	}
	a.lastHeartbeat = now
	isSliced := func(h ledger.Holding) bool { return slices.Contains(sliced, h.UUID) }
	for c := range a.conns {
		if slices.ContainsFunc(c.member.grant.Holdings, isSliced) {
			_ = a.limits.Heartbeat(c.member.grant) // order reports a damaged file
		}
	}
}

func (a *Arbiter) order(change policy.Change) {
	for c := range a.conns {
		if c.member.tenant.name != change.Tenant {
			continue
		}
		for _, m := range c.member.tenant.members {
			at := m.grant.Position(change.Device)
			if at < 0 {
				continue
			}
			if err := a.limits.SetTimeSlice(m.grant, at, uint8(change.Mode), change.Window); err != nil {
				a.log.Debug("cannot update a tenant's time slice", "grant", m.grant.ID, "error", err)
			}
		}
		return
	}
}
