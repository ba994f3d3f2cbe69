// Package meter keeps the story of each grant, and the daily records by which tenants are billed. It
// reads no clock.
//
// Each live story says until when it has been charged, and is saved in one file with the records that
// it was charged to. So after a crash no time is charged twice, and none of a live grant is lost.
package meter

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

const (
	// A task that crashes over and over has at most maxEndedOfOne of the stories of ended grants.
	maxEnded      = 1000
	maxEndedOfOne = 10
	// shortestPrefix of an ID keeps a short name from matching by chance.
	shortestPrefix = 4
)

// Sample is a grant as it is now.
type Sample struct {
	// Story has the grant's names and terms. Its Use is ignored.
	api.Story
	// Readings go with the devices. There may be none.
	Readings []Reading
}

// life is the story of a live grant. Its devices are replaced and never changed, so a Story may be kept.
type life struct {
	api.Story
	Charged time.Time `json:"charged"`

	// seen is false until this run knows that the grant outlived the time in which none was watching.
	seen   bool
	gauges []gauge // one for each device
}

// Meter is safe for concurrent use.
type Meter struct {
	options Options
	saving  sync.Mutex // held, before mu, while files are written or listed

	mu      sync.Mutex
	series  string // makes the records' IDs differ from those of any other state folder
	saved   time.Time
	urgent  bool // a grant has begun or ended since
	trouble string
	live    map[string]*life
	ended   []api.Story // oldest first
	days    map[string]day
}

// Resume takes up the grants that the host has at its start. Stories of any others have ended.
func (m *Meter) Resume(grants []Sample) {
	m.mu.Lock()
	defer m.mu.Unlock()
	gone := maps.Clone(m.live)
	for _, s := range grants {
		if delete(gone, s.ID); m.live[s.ID] == nil {
			m.live[s.ID] = &life{Story: s.Story, Charged: latest(s.Created, m.saved)}
		}
	}
	for _, l := range gone {
		m.close(l, "it ended just before the hypervisor stopped")
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Begin starts the story of a new grant.
func (m *Meter) Begin(s Sample) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.live[s.ID], m.urgent = &life{Story: s.Story, Charged: s.Created, seen: true}, true
}

// Observe charges a grant until now, on the terms that it had, and gives it those of the sample.
func (m *Meter) Observe(now time.Time, s Sample) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.live[s.ID]; l != nil {
		m.advance(l, now, s)
	}
}

// End charges a grant for the last time. One that ended while no hypervisor ran pays until it was last seen.
func (m *Meter) End(now time.Time, s Sample, reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.live[s.ID]
	if l == nil {
		return
	}
	if !l.seen {
		now = l.Charged
	}
	m.advance(l, now, s)
	m.close(l, reason)
}

func (m *Meter) advance(l *life, now time.Time, s Sample) {
	now = now.UTC()
	l.Tenant, l.ContainerID, l.Meta = s.Tenant, s.ContainerID, s.Meta
	if l.gauges == nil {
		l.gauges = make([]gauge, len(l.Devices))
	}
	from := now
	if l.seen && l.Charged.Before(now) {
		from = l.Charged
	}
	devices := slices.Clone(l.Devices)
	for i := range devices {
		d := &devices[i]
		var use api.Use
		if i < len(s.Readings) {
			use = l.gauges[i].take(s.Readings[i], *d, l.Created, from, now)
			d.Timed = d.Timed || l.gauges[i].percent != nil
		}
		m.charge(l, d.Terms, now, use)
		d.Add(use)
		// A device that has left the host has no terms, and keeps those that it had.
		if i < len(s.Devices) && s.Devices[i].DeviceShares > 0 {
			next := s.Devices[i]
			next.Use, next.Timed = d.Use, d.Timed
			*d = next
		}
	}
	l.Devices, l.Charged, l.seen = devices, now, true
}

func (m *Meter) close(l *life, reason string) {
	delete(m.live, l.ID)
	l.Ended, l.EndReason, m.urgent = l.Charged, reason, true
	name, first, count := nameOf(l.Tenant), 0, 0
	for i, story := range slices.Backward(m.ended) {
		if nameOf(story.Tenant) == name {
			first, count = i, count+1
		}
	}
	if count >= maxEndedOfOne {
		m.ended = slices.Delete(m.ended, first, first+1)
	}
	m.ended = append(m.ended[max(len(m.ended)+1-maxEnded, 0):], l.Story)
}

// Enforced notes a breach, or a kill, on one device of a grant. The grant may have ended.
func (m *Meter) Enforced(now time.Time, id, uuid string, use api.Use, message string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var story *api.Story
	if l := m.live[id]; l != nil {
		story = &l.Story
	} else if at := slices.IndexFunc(m.ended, func(s api.Story) bool { return s.ID == id }); at >= 0 {
		story = &m.ended[at]
	} else {
		return
	}
	story.Enforced, story.Devices, m.urgent = message, slices.Clone(story.Devices), true
	for i := range story.Devices {
		if d := &story.Devices[i]; d.UUID == uuid {
			d.Add(use)
			m.charge(&life{Story: *story, Charged: now.UTC()}, d.Terms, now.UTC(), use)
		}
	}
}

// Describe adds to a live grant what the meter knows of it.
func (m *Meter) Describe(grant *api.Grant) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.live[grant.ID]
	if l == nil {
		return
	}
	for i, d := range l.Devices[:min(len(l.Devices), len(grant.Devices))] {
		holding := &grant.Devices[i]
		holding.Shares, holding.Breaches, holding.Kills = d.Shares, d.Breaches, d.Kills
		if d.Timed {
			holding.BusySeconds = new(d.BusySeconds)
		}
		if l.gauges != nil {
			holding.ComputeUsedPercent, holding.EncoderPercent = l.gauges[i].percent, l.gauges[i].encoder
		}
	}
}

// Stories is [api.Client.Stories].
func (m *Meter) Stories(name string) (found []api.Story) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := slices.Clone(m.ended)
	for _, l := range m.live {
		all = append(all, l.Story)
	}
	starts := func(id string) bool { return len(name) >= shortestPrefix && strings.HasPrefix(id, name) }
	for _, s := range all {
		t := s.Tenant
		if starts(s.ID) || starts(t.Allocation) || starts(s.ContainerID) ||
			name != "" && slices.Contains([]string{t.Workload(), t.Container, t.String()}, name) {
			found = append(found, s)
		}
	}
	slices.SortFunc(found, func(a, b api.Story) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return found
}
