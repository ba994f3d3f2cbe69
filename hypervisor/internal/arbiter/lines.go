package arbiter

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
	"github.com/prorata-gpu/prorata/hypervisor/internal/turns"
)

// Tenants are not trusted, so each line has bounds, and a flood holds up only its sender.
const (
	maxLines = 256 // of a grant
	// A line is read no further in a period once it has brought so many reports.
	maxReports, period = 100, 10 * time.Millisecond
)

// line is one process's connection through one grant.
type line struct {
	member      *member
	pid, serial int
}

// Serve takes a process's reports until it hangs up, or sends what no stub would. The caller must close
// conn when ctx ends.
func (a *Arbiter) Serve(ctx context.Context, grantID string, pid int, conn io.Reader) {
	l, err := a.join(grantID, pid)
	if err != nil {
		a.log.Debug("a process cannot take turns", "grant", grantID, "pid", pid, "error", err)
		return
	}
	defer a.leave(l)
	reader := bufio.NewReaderSize(conn, 256)
	for began, count := time.Now(), 1; ctx.Err() == nil; count++ {
		var report grantdir.TurnReport
		if binary.Read(reader, binary.NativeEndian, &report) != nil || !a.hear(l, report) {
			return
		}
		if count%maxReports == 0 {
			time.Sleep(period - time.Since(began))
			began = time.Now()
		}
	}
}

func (a *Arbiter) join(grantID string, pid int) (_ *line, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	m := a.members[grantID]
	if m == nil || m.lines == maxLines {
		return nil, errors.New("the grant has ended, or has too many processes")
	}
	if m.lines == 0 {
		if m.limits, err = a.folders.OpenLimits(m.grant); err != nil {
			return nil, err
		}
		m.tenant = &tenant{name: grantID + "/" + strconv.Itoa(a.serial), members: []*member{m}}
	}
	m.lines++
	for other := range a.lines {
		if pid > 0 && other.pid == pid && other.member.tenant != m.tenant {
			a.merge(other.member.tenant, m.tenant)
		}
	}
	a.serial++
	l := &line{m, pid, a.serial}
	a.lines[l] = true
	return l, nil
}

// merge makes two tenants one. The processes of the second take their seats anew with their next reports.
func (a *Arbiter) merge(kept, absorbed *tenant) {
	for l := range a.lines {
		if l.member.tenant == absorbed {
			a.vacate(l)
		}
	}
	for _, m := range absorbed.members {
		m.tenant, kept.members = kept, append(kept.members, m)
		// This has a free process report again.
		_ = m.limits.Pulse()
	}
}

// vacate takes a line's process from the table, and withdraws the orders that nobody is left to follow.
func (a *Arbiter) vacate(l *line) {
	now := time.Now()
	for _, place := range a.table.Leave(now, l.serial) {
		a.order(turns.Change{Place: place})
	}
	a.decide(now)
}

func (a *Arbiter) leave(l *line) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.vacate(l)
	delete(a.lines, l)
	m := l.member
	if m.lines--; m.lines == 0 {
		m.tenant.members = slices.DeleteFunc(m.tenant.members, func(other *member) bool { return other == m })
		_ = m.limits.Close() // it was mapped, so it can be unmapped
		m.tenant, m.limits = nil, nil
	}
}

func (a *Arbiter) hear(l *line, said grantdir.TurnReport) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	m, now := l.member, time.Now()
	if said.Device >= uint32(len(m.grant.Holdings)) {
		return false
	}
	report := turns.Report{
		Running: said.Flags&grantdir.ReportRunning != 0,
		Waiting: said.Flags&grantdir.ReportWaiting != 0,
		Gaps:    time.Duration(said.GapsNS),
	}
	if said.Flags&grantdir.ReportLoad != 0 {
		report.Load = new(float64(min(said.LoadPercent, 100)) / 100)
	}
	uuid := m.grant.Holdings[said.Device].UUID
	a.table.Hear(now, turns.Place{Tenant: m.tenant.name, Device: uuid}, m.tenant.terms(uuid), l.serial, report)
	a.decide(now)
	return true
}
