package timeslice

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/timeslice/policy"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

// Tenants are not trusted, so each connection has bounds, and a flood holds up only its sender.
const (
	maxConns = 256 // of a grant
	// A connection is read no further in a period once it has brought so many reports.
	maxReports, ratePeriod = 100, 10 * time.Millisecond
)

// conn is one process's connection through one grant.
type conn struct {
	member      *member
	pid, serial int
}

// Serve takes a process's reports until it hangs up, or sends what no stub would. The caller must close the
// stream when ctx ends.
func (a *Arbiter) Serve(ctx context.Context, grantID string, pid int, stream io.Reader) {
	c, err := a.join(grantID, pid)
	if err != nil {
		a.log.Debug("a process cannot be time-sliced", "grant", grantID, "pid", pid, "error", err)
		return
	}
	defer a.leave(c)
	reader := bufio.NewReaderSize(stream, 256)
	for began, count := time.Now(), 1; ctx.Err() == nil; count++ {
		var report grantdir.ActivityReport
		if binary.Read(reader, binary.NativeEndian, &report) != nil || !a.report(c, report) {
			return
		}
		if count%maxReports == 0 {
			wait.Sleep(ctx, ratePeriod-time.Since(began))
			began = time.Now()
		}
	}
}

func (a *Arbiter) join(grantID string, pid int) (*conn, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	m := a.members[grantID]
	if m == nil || m.conns == maxConns {
		return nil, errors.New("the grant has ended, or has too many processes")
	}
	if m.conns == 0 {
		m.tenant = &tenant{name: grantID + "/" + strconv.Itoa(a.serial), members: []*member{m}}
	}
	m.conns++
	for other := range a.conns {
		if pid > 0 && other.pid == pid && other.member.tenant != m.tenant {
			a.merge(other.member.tenant, m.tenant)
		}
	}
	a.serial++
	c := &conn{m, pid, a.serial}
	a.conns[c] = true
	return c, nil
}

// merge makes two tenants one. The processes of the second come back into the table with their next reports.
func (a *Arbiter) merge(kept, absorbed *tenant) {
	for c := range a.conns {
		if c.member.tenant == absorbed {
			a.removeFromTable(c)
		}
	}
	for _, m := range absorbed.members {
		m.tenant, kept.members = kept, append(kept.members, m)
		_ = a.limits.Heartbeat(m.grant) // this has an uncontended process report again
	}
}

// removeFromTable also withdraws the orders that no process is left to follow.
func (a *Arbiter) removeFromTable(c *conn) {
	now := time.Now()
	for _, place := range a.table.Leave(now, c.serial) {
		a.order(policy.Change{Place: place})
	}
	a.decide(now)
}

func (a *Arbiter) leave(c *conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.removeFromTable(c)
	delete(a.conns, c)
	m := c.member
	m.conns--
	if m.conns == 0 {
		m.tenant.members = slices.DeleteFunc(m.tenant.members, func(other *member) bool { return other == m })
		if len(m.tenant.members) > 0 { // no later order of the tenant will reach this grant
			a.withdrawOrders(m.grant)
		}
		m.tenant = nil
	}
}

func (a *Arbiter) withdrawOrders(grant ledger.Grant) {
	for position := range grant.Holdings {
		_ = a.limits.SetTimeSlice(grant, position, uint8(policy.Uncontended), 0) // order reports a damaged file
	}
}

// report gives the table one report. It returns false for one that no stub would send.
func (a *Arbiter) report(c *conn, sent grantdir.ActivityReport) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	m, now := c.member, time.Now()
	if sent.Device >= uint32(len(m.grant.Holdings)) {
		return false
	}
	report := policy.Report{
		Running: sent.Flags&grantdir.ReportRunning != 0,
		Waiting: sent.Flags&grantdir.ReportWaiting != 0,
		Gaps:    time.Duration(sent.GapsNS),
	}
	if sent.Flags&grantdir.ReportLoad != 0 {
		report.Load = new(float64(min(sent.LoadPercent, 100)) / 100)
	}
	uuid := m.grant.Holdings[sent.Device].UUID
	a.table.Report(now, policy.Place{Tenant: m.tenant.name, Device: uuid}, m.tenant.terms(uuid), c.serial, report)
	a.decide(now)
	return true
}
