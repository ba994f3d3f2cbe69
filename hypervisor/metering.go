package hypervisor

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/enforce"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/meter"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
)

const defaultRetention = 92 * 24 * time.Hour

// actions counts what the enforcer has done on a device.
type actions struct{ breaches, kills uint64 }

func (h *Hypervisor) meteringRoutes(mux *http.ServeMux) {
	mux.Handle("GET /v1/usage", handler(func(_ caller, r *http.Request) (any, error) {
		since, until := r.FormValue("since"), r.FormValue("until")
		for _, date := range []string{since, until} {
			if _, err := time.Parse(time.DateOnly, date); err != nil && date != "" {
				return nil, api.ErrInvalid.Errorf("%.40q is not a day such as 2026-01-31", date)
			}
		}
		return h.meter.Records(since, until)
	}))
	mux.Handle("GET /v1/stories", handler(func(_ caller, r *http.Request) (any, error) {
		h.endFinished()
		name := r.FormValue("name")
		if stories := h.meter.Stories(name); len(stories) > 0 {
			return stories, nil
		}
		return nil, api.ErrNotFound.Errorf("this host remembers no grant, allocation, container or job %.80q; "+
			"ask on the host where it ran, and give at least 4 characters of an ID", name)
	}))
}

// openMeter comes after the first scan, which finds the prices, and before any grant can end.
func (h *Hypervisor) openMeter() (err error) {
	h.opened, h.actions = time.Now(), map[string]actions{}
	h.meter, err = meter.Open(h.opened, meter.Options{
		Dir: filepath.Join(h.options.Home.StateDir, "usage"), Host: h.options.Hostname, Retention: cmp.Or(h.options.Retention, defaultRetention),
	})
	if err != nil {
		return err
	}
	var samples []meter.Sample
	entries := h.devices.Entries()
	for _, grant := range h.grants() {
		samples = append(samples, sampleOf(grant, entries))
	}
	h.meter.Resume(samples)
	return nil
}

func entryOf(entries []monitor.Entry, uuid string) monitor.Entry {
	for i := range entries {
		if entries[i].UUID == uuid {
			return entries[i]
		}
	}
	return monitor.Entry{}
}

// sampleOf gives a grant's names and terms.
func sampleOf(grant ledger.Grant, entries []monitor.Entry) meter.Sample {
	described := describeGrant(grant, entries)
	story := api.Story{ID: grant.ID, Created: grant.Created, Tenant: described.Tenant()}
	if grant.Container != nil {
		story.ContainerID = grant.Container.ID
	}
	if grant.Nomad != nil {
		story.Meta = grant.Nomad.Meta.Labels
	}
	for i, holding := range described.Devices {
		d := api.StoryDevice{
			Terms:       api.Terms{UUID: holding.UUID},
			MemoryBytes: holding.MemoryBytes, ComputePercent: holding.ComputePercent, ComputeLimitPercent: holding.ComputeLimitPercent,
		}
		if offer := entryOf(entries, holding.UUID).Offer; offer.Shares > 0 {
			d.Label, d.Model, d.CostPerHour = offer.Label(), offer.Model, offer.CostPerHour
			d.DeviceShares, d.ShareBytes, d.Shares = offer.Shares+offer.ReservedShares, offer.ShareBytes, offer.Worth(grant.Holdings[i].Amount)
			if size := grant.Holdings[i].Size; size != nil {
				d.Shares = float64(size.Shares)
			}
		}
		story.Devices = append(story.Devices, d)
	}
	return meter.Sample{Story: story}
}

// activity asks the driver who has been busy since the last look. It is nil if the driver does not tell.
func (h *Hypervisor) activity(ctx context.Context, uuid string, w *watched) map[int]device.Activity {
	since := w.timed
	w.timed = time.Now()
	if w.tells && len(w.count.Holders) == 0 {
		return map[int]device.Activity{} // the call takes milliseconds
	}
	activity, err := h.devices.Activity(ctx, uuid, since)
	if w.tells = err == nil; err != nil {
		h.log.Debug("cannot tell who keeps a device busy", "device", uuid, "error", err)
		return nil
	}
	return activity
}

// observe gives the meter the last look's findings.
func (h *Hypervisor) observe() {
	h.mu.Lock()
	grants, found, nomadError := h.ledger.Grants(), h.found, h.nomadError
	h.mu.Unlock()
	now, entries := time.Now(), h.devices.Entries()
	credited := map[[2]string]bool{} // a tenant's time on a device goes to the oldest of its grants there
	for _, grant := range grants {
		if h.awaitsName(grant, nomadError, now) {
			continue
		}
		sample, active := sampleOf(grant, entries), false
		for _, holding := range grant.Holdings {
			f := found[holding.UUID]
			tenant := f.tenantOf(grant.ID)
			if len(tenant.Holders) > 0 {
				who := [2]string{holding.UUID, tenant.Grants[0]}
				if credited[who] {
					tenant.Holders = nil
				}
				credited[who] = true
			}
			active = active || !f.resting && (tenant.UsedBytes > 0 || f.unattributedBytes > 0)
			sample.Readings = append(sample.Readings, readingOf(holding, tenant, f.activity, entryOf(entries, holding.UUID).Reading))
		}
		if active { // the files of idle grants cost nothing
			h.addCounters(grant, &sample)
		}
		h.meter.Observe(now, sample)
	}
}

// readingOf gives what the driver says of a holding. All that a device does is a whole holding's.
func readingOf(holding ledger.Holding, tenant enforce.Tenant, activity map[int]device.Activity, card device.Reading) meter.Reading {
	reading := meter.Reading{MemoryBytes: tenant.UsedBytes}
	if activity != nil {
		var sum device.Activity
		for _, holder := range tenant.Holders {
			// Some drivers sample by the host's pids, though they list processes by their own.
			own := cmp.Or(activity[holder.PID], activity[holder.Number])
			sum.ComputePercent = min(sum.ComputePercent+own.ComputePercent, 100)
			sum.EncoderPercent = min(sum.EncoderPercent+own.EncoderPercent, 100)
		}
		reading.Activity = &sum
	}
	if holding.Whole && holding.Slice == nil {
		if reading.MemoryBytes = card.MemoryUsedBytes; activity == nil && card.UtilizationPercent != nil {
			reading.Activity = &device.Activity{ComputePercent: float64(*card.UtilizationPercent)}
		}
	}
	return reading
}

// awaitsName reports whether Nomad may yet say whose a grant is, or that it ended while no hypervisor
// ran. The meter makes up the time later.
func (h *Hypervisor) awaitsName(grant ledger.Grant, nomadError error, now time.Time) bool {
	return grant.Nomad != nil && !errors.Is(nomadError, errNoNomadAccess) &&
		(nomadError != nil && now.Sub(h.opened) < matchingTime || grant.Nomad.Task.Job == "" && now.Sub(grant.Created) < matchingTime)
}

// addCounters adds what a grant's own processes have counted.
func (h *Hypervisor) addCounters(grant ledger.Grant, sample *meter.Sample) {
	if sample.Readings == nil {
		sample.Readings = make([]meter.Reading, len(grant.Holdings))
	}
	for i, usage := range h.folders.Usage(grant) {
		r := &sample.Readings[i]
		r.MemoryBytes, r.Refusals = max(r.MemoryBytes, usage.MemoryBytes), usage.Refusals
		r.Metered, r.Throttled = usage.Metered, usage.Held
	}
}

// beginStory and endStory are called with h.mu held, and while the grant has its folder.
func (h *Hypervisor) beginStory(grant ledger.Grant, entries []monitor.Entry, r api.Request, why string) {
	sample := sampleOf(grant, entries)
	if sample.Asked, sample.Placed = describeRequest(r), why; len(r.ShareIDs) > 0 {
		sample.Placed = "Nomad's scheduler chose these shares"
	}
	h.meter.Begin(sample)
}

func (h *Hypervisor) endStory(grant ledger.Grant, reason string) {
	sample := sampleOf(grant, h.devices.Entries())
	h.addCounters(grant, &sample)
	h.meter.End(time.Now(), sample, reason)
}

// noteEnforced counts a new breach, or the processes that were killed for one.
func (h *Hypervisor) noteEnforced(breach api.Breach) {
	use := api.Use{PeakMemoryBytes: breach.UsedBytes, Kills: uint64(len(breach.KilledPIDs)), Breaches: 1}
	for _, id := range breach.Grants {
		h.meter.Enforced(time.Now(), id, breach.DeviceUUID, use, breach.Message)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.actions[breach.DeviceUUID]
	h.actions[breach.DeviceUUID] = actions{before.breaches + 1, before.kills + use.Kills}
}

// saveMeter is tried again when it is next due, so a full disk loses nothing while the hypervisor runs.
func (h *Hypervisor) saveMeter() {
	if !h.meter.Due(time.Now()) {
		return
	}
	err := h.meter.Save(time.Now())
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil && h.meterError == nil {
		h.log.Error("the usage records on disk are out of date", "error", err)
	}
	h.meterError = err
}

// describeMetering adds the meter's and the enforcer's counts to a status.
func (h *Hypervisor) describeMetering(status *api.Status) {
	for i := range status.Grants {
		h.meter.Describe(&status.Grants[i])
	}
	troubles := []string{h.meter.Trouble()}
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range status.Devices {
		d := &status.Devices[i]
		d.Breaches, d.Kills = h.actions[d.UUID].breaches, h.actions[d.UUID].kills
	}
	if h.meterError != nil {
		troubles = append(troubles, h.meterError.Error())
	}
	status.Warnings = append(status.Warnings, slices.DeleteFunc(troubles, func(text string) bool { return text == "" })...)
}
