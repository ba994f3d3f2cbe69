// Package accounting keeps the history of each grant, and the daily usage records for chargeback.
//
// The [Meter] keeps totals and reads no clock. The [Recorder] feeds it from the grants and the enforcer's samples.
// Each live grant's history says until when it has been charged, and is saved in one file with the records that it
// was charged to. So after a crash no time is charged twice, and none of a live grant is lost.
package accounting

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/base/condition"
)

// Of the histories of ended grants, a task that crashes over and over has at most maxEndedOfOne with memory trouble and
// as many without. They are counted apart so that later runs with a common name, such as python, hide no failure.
const (
	maxEnded      = 1000
	maxEndedOfOne = 10
)

// Sample is a grant as it is now.
type Sample struct {
	// Story has the grant's names and terms, and its swap totals if they were read. Its Use is ignored.
	api.Story
	// Readings go with the devices. There may be none.
	Readings []Reading
	// Standby means that the grant's task has finished, and may run again.
	Standby bool
}

const standbyReason = "its task has finished"

// liveGrant is the history of a grant that is in the ledger. Its Ended is set while it is on standby. Its devices are
// replaced and never changed in place, so a Story may be kept.
type liveGrant struct {
	api.Story
	Charged time.Time `json:"charged"`
	// Metered has, for each device, the stub's count of device time as far as it has been charged.
	Metered []time.Duration `json:"metered_ns,omitempty"`

	// started is Created, moved along with any step of the wall clock.
	started time.Time
	// seen is false until this run knows that the grant outlived the time in which no hypervisor ran.
	seen   bool
	gauges []gauge // one for each device
}

// Meter is safe for concurrent use.
type Meter struct {
	dir, host, bootID string
	log               *slog.Logger

	saving    sync.Mutex // held, before mu, for a save
	saveErr   condition.Condition
	damageErr condition.Condition
	summaries sync.Map // of []Summary, by grant ID
	oomErrors sync.Map // of uint64, by device UUID; written under mu

	mu        sync.Mutex
	retention time.Duration
	clock     clock
	series    string // makes the records' IDs differ from those of any other state directory
	saved     time.Time
	urgent    bool // a grant has begun or ended since the last save
	live      map[string]*liveGrant
	ended     []api.Story // oldest first
	days      map[string]day
}

// Resume takes the grants that are active when the hypervisor starts. Any others have ended.
func (m *Meter) Resume(grants []Sample) {
	m.mu.Lock()
	defer m.mu.Unlock()
	gone := maps.Clone(m.live)
	for _, s := range grants {
		delete(gone, s.ID)
		if m.live[s.ID] == nil {
			m.live[s.ID] = &liveGrant{Story: s.Story, Charged: latest(s.Created, m.saved), started: s.Created}
		}
		m.summarize(m.live[s.ID])
	}
	for _, g := range gone {
		m.close(g, "it ended just before the hypervisor stopped")
	}
}

// Begin starts the history of a new grant.
func (m *Meter) Begin(now Instant, s Sample) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followClock(now)
	m.live[s.ID], m.urgent = &liveGrant{Story: s.Story, Charged: s.Created, started: s.Created, seen: true}, true
	m.summarize(m.live[s.ID])
}

// Observe charges a grant until now, on the terms that it had, and gives it those of the sample.
func (m *Meter) Observe(now Instant, s Sample) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followClock(now)
	g := m.live[s.ID]
	if g == nil {
		return
	}
	switch wasStandby := !g.Ended.IsZero(); {
	case s.Standby && !wasStandby:
		m.advance(g, g.lastActive(now), s)
		g.Ended, g.EndReason, m.urgent = g.Charged, standbyReason, true
	case !s.Standby && wasStandby:
		m.advance(g, now.Time.UTC(), s)
		g.Ended, g.EndReason, m.urgent = time.Time{}, "", true
	default:
		m.advance(g, now.Time.UTC(), s)
	}
	m.summarize(g)
}

// lastActive returns until when a grant that has just been found inactive is charged.
func (g *liveGrant) lastActive(now Instant) time.Time {
	if !g.seen {
		return g.Charged
	}
	return now.Time.UTC()
}

// End charges a grant for the last time. If it ended while no hypervisor ran, it is charged until it was last seen.
func (m *Meter) End(now Instant, s Sample, reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followClock(now)
	g := m.live[s.ID]
	if g == nil {
		return
	}
	m.advance(g, g.lastActive(now), s)
	m.close(g, reason)
}

func (m *Meter) advance(g *liveGrant, now time.Time, s Sample) {
	g.Tenant, g.ContainerID, g.Meta = s.Tenant, s.ContainerID, s.Meta
	g.Owner, g.ShareID, g.Warnings = s.Owner, s.ShareID, s.Warnings
	g.Swap.Update(s.Swap)
	if g.gauges == nil {
		g.gauges = newGauges(g.Devices, g.Metered)
	}
	// A reading is of the time since the last one, and says nothing of a time in which no hypervisor ran.
	from := now
	if g.seen && g.Charged.Before(now) {
		from = g.Charged
	}
	devices, metered := slices.Clone(g.Devices), make([]time.Duration, len(g.Devices))
	for i := range devices {
		d := &devices[i]
		var use api.Use
		if i < len(s.Readings) {
			use = g.gauges[i].take(s.Readings[i], *d, g.started, from, now)
			d.Timed = d.Timed || g.gauges[i].percent != nil
		}
		if i < len(s.Devices) {
			d.Requested = s.Devices[i].Requested // it is known only once the grant has been matched with its task
		}
		if g.Ended.IsZero() {
			addCharge(d, m.charge(g.Story, *d, g.Charged, now, use))
		} else if use.Refusals > 0 { // on standby, its task may have run again and failed between two samples
			m.charge(g.Story, *d, now, now, use)
		}
		d.Add(use)
		if use.Refusals > 0 {
			m.recordOutOfMemory(&g.Story, *d, use, now)
		}
		metered[i] = g.gauges[i].metered
		// A device that has left the host has no terms, and keeps those that it had.
		if i < len(s.Devices) && s.Devices[i].DeviceShares > 0 {
			next := s.Devices[i]
			next.Use, next.Timed, next.ShareHours, next.Cost = d.Use, d.Timed, d.ShareHours, d.Cost
			*d = next
		}
	}
	g.Devices, g.Metered, g.Charged, g.seen = devices, metered, now, true
}

// recordOutOfMemory takes a period's new errors, which d already includes.
func (m *Meter) recordOutOfMemory(story *api.Story, d api.StoryDevice, use api.Use, now time.Time) {
	addEvent(story, d, api.Event{
		Time: now, Kind: api.EventOutOfMemory, Count: use.Refusals, UsedBytes: use.PeakMemoryBytes,
	})
	m.oomErrors.Store(d.UUID, m.OOMErrors(d.UUID)+use.Refusals)
	if d.Refusals == use.Refusals { // some frameworks get these all the time, so log only the first
		m.log.Warn(`a tenant got a CUDA out-of-memory error at its memory limit; see "prorata explain"`,
			"grant", story.ID, "tenant", story.Tenant.String(), "allocation", story.Tenant.Allocation,
			"device", d.UUID, "limit", bytesize.Format(d.MemoryBytes))
	}
}

func (m *Meter) close(g *liveGrant, reason string) {
	delete(m.live, g.ID)
	m.summaries.Delete(g.ID)
	if g.Ended.IsZero() {
		g.Ended, g.EndReason = g.Charged, reason
	}
	m.urgent = true
	name, oldest, count := nameOf(g.Tenant), 0, 0
	for i, story := range slices.Backward(m.ended) {
		if nameOf(story.Tenant) == name && story.HadMemoryTrouble() == g.HadMemoryTrouble() {
			oldest, count = i, count+1
		}
	}
	if count >= maxEndedOfOne {
		m.ended = slices.Delete(m.ended, oldest, oldest+1)
	}
	m.ended = append(m.ended[max(len(m.ended)+1-maxEnded, 0):], g.Story)
}

// Breach records a memory limit violation, and any kill, against each of the tenant's grants. They may have ended.
func (m *Meter) Breach(now Instant, breach api.Breach) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followClock(now)
	use := api.Use{PeakMemoryBytes: breach.UsedBytes, Kills: uint64(len(breach.KilledPIDs)), Breaches: 1}
	for _, id := range breach.Grants {
		story := m.historyOf(id)
		if story == nil {
			continue
		}
		story.Enforced, story.Devices, m.urgent = breach.Message, slices.Clone(story.Devices), true
		for i := range story.Devices {
			if d := &story.Devices[i]; d.UUID == breach.DeviceUUID {
				d.Add(use)
				addEvent(story, *d, violationEvent(now.Time.UTC(), breach))
				m.charge(*story, *d, now.Time.UTC(), now.Time.UTC(), use)
			}
		}
		if g := m.live[id]; g != nil {
			m.summarize(g)
		}
	}
}

func (m *Meter) historyOf(id string) *api.Story {
	if g := m.live[id]; g != nil {
		return &g.Story
	}
	if at := slices.IndexFunc(m.ended, func(s api.Story) bool { return s.ID == id }); at >= 0 {
		return &m.ended[at]
	}
	return nil
}

func latest(first time.Time, others ...time.Time) time.Time {
	return slices.MaxFunc(append(others, first), time.Time.Compare)
}
