// Package arbiter connects tenants with a [turns.Table]: it takes their reports from the grants'
// sockets, and writes its orders into their limits files.
package arbiter

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/turns"
)

// pulsePeriod is a quarter of the silence after which a tenant stops waiting for its turn.
const pulsePeriod = 250 * time.Millisecond

// Arbiter is safe for concurrent use. It does nothing while no tenant has a rival.
type Arbiter struct {
	folders grantdir.Root
	log     *slog.Logger
	timer   *time.Timer

	mu       sync.Mutex
	table    *turns.Table
	members  map[string]*member // by grant
	lines    map[*line]bool
	serial   int
	pulsedAt time.Time
}

// member is a live grant.
type member struct {
	grant ledger.Grant
	// The rest is set while it has lines. Grants that a process holds together are one tenant.
	tenant *tenant
	limits *grantdir.Limits
	lines  int
}

type tenant struct {
	name    string
	members []*member
}

// New returns an arbiter that knows no grants.
func New(policy turns.Policy, folders grantdir.Root, log *slog.Logger) *Arbiter {
	timer := time.NewTimer(0)
	timer.Stop()
	return &Arbiter{
		folders: folders, log: log, timer: timer,
		table: turns.NewTable(policy), members: map[string]*member{}, lines: map[*line]bool{},
	}
}

// Run ends turns on time, until ctx ends.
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

// Put adds a grant, or takes note of its new terms.
func (a *Arbiter) Put(grant ledger.Grant) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.members[grant.ID] == nil {
		a.members[grant.ID] = &member{}
	}
	a.members[grant.ID].grant = grant
}

// Drop admits no more lines to a grant. Those that it has end with their contexts.
func (a *Arbiter) Drop(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.members, id)
}

// Arbitrated reports whether a device's tenants are taking turns.
func (a *Arbiter) Arbitrated(uuid string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.table.Arbitrated(uuid)
}

// terms adds up a tenant's grants on a device.
func (t *tenant) terms(uuid string) (terms turns.Terms) {
	for _, m := range t.members {
		if at := m.grant.Position(uuid); at >= 0 {
			holding := m.grant.Holdings[at]
			terms.Request += float64(holding.Allowed().Compute) / device.WholeCompute
			terms.QoS = max(terms.QoS, m.grant.QoS.Level())
			terms.Capped = terms.Capped || holding.IsCapped()
		}
	}
	const leastRequest = 0.001 // what a grant of a few bytes comes to would be no weight at all
	terms.Request = max(terms.Request, leastRequest)
	return terms
}

// decide carries out the table's decisions. The caller holds a.mu.
func (a *Arbiter) decide(now time.Time) {
	changes, again := a.table.Decide(now)
	for _, change := range changes {
		a.order(change)
	}
	if again == 0 {
		a.timer.Stop()
		return
	}
	a.timer.Reset(again)
	if now.Sub(a.pulsedAt) < pulsePeriod {
		return
	}
	a.pulsedAt = now
	for l := range a.lines {
		for _, holding := range l.member.grant.Holdings {
			if a.table.Arbitrated(holding.UUID) {
				_ = l.member.limits.Pulse() // order complains of a damaged file
			}
		}
	}
}

func (a *Arbiter) order(change turns.Change) {
	for l := range a.lines {
		if l.member.tenant.name != change.Tenant {
			continue
		}
		for _, m := range l.member.tenant.members {
			if at := m.grant.Position(change.Device); at >= 0 {
				if err := m.limits.SetTurn(at, uint8(change.Mode), change.Window); err != nil {
					a.log.Debug("cannot give an order", "grant", m.grant.ID, "error", err)
				}
			}
		}
		return
	}
}
