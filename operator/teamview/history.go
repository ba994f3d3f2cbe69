package teamview

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/operator/cluster"
)

// historyOf rebuilds a grant's history from the summary in its node's stats. A summary has one set of figures for all
// of the grant's devices, so the history has one device, and it lacks the task's name and the time on the GPU.
func historyOf(t Tenant, site *cluster.Site) api.Story {
	d := api.StoryDevice{
		Terms: api.Terms{UUID: strings.Join(t.UUIDs, ", "), Model: t.Model, Shares: t.Shares, ShareBytes: t.ShareBytes},
		Label: strings.Join(t.Devices, ", "), MemoryBytes: t.MemoryLimitBytes, Whole: t.Whole,
		ComputePercent: t.ComputeRequestPercent, ComputeLimitPercent: t.ComputeLimitPercent,
		Use: api.Use{
			PeakMemoryBytes: valueOf(t.PeakMemoryBytes), NeededMemoryBytes: t.NeededMemoryBytes,
			PeakComputePercent: valueOf(t.PeakComputePercent), ThrottledSeconds: t.ThrottledSeconds,
			Refusals: t.OOMErrors, Breaches: t.Violations, Kills: t.Kills,
		},
		ShareHours: valueOf(t.ShareHours), Cost: valueOf(t.Cost),
	}
	for _, group := range site.Groups {
		if cmp.Or(group.Model, group.Name) == t.Model && (d.DeviceShares == 0 || group.Name == d.UUID) {
			d.DeviceShares = cmp.Or(group.TotalShares, max(group.Shares, 1))
		}
	}
	var swapped api.SwapHistory
	if t.Swap != nil {
		d.SwapFactor, d.SwapRegionShares, swapped = t.Swap.Factor, t.Swap.RegionShares, t.Swap.SwapHistory
	}
	// The dashboard ends a row as soon as its allocation stops, with the use that it last had. A history stays active
	// until the node has its final figures, which may include the out-of-memory error that ended it.
	if t.MemoryUsedBytes != nil {
		t.Ended, t.EndReason = time.Time{}, ""
	}
	return api.Story{
		ID: t.Grant, Tenant: api.Tenant{Namespace: t.Namespace, Job: t.Job, Allocation: t.Allocation},
		Created: t.Started, Ended: t.Ended, EndReason: t.EndReason, ShareID: t.ShareID,
		Devices: []api.StoryDevice{d}, Events: t.Events, Swap: swapped,
		Warnings: append(slices.Clone(t.Warnings),
			"its host has not uploaded this grant, so the task's name and its compute use are not shown"),
	}
}

// updated returns an uploaded history with what its node has reported since. The report does not say on which of
// several devices something happened, so a grant of several waits for the next upload.
func updated(uploaded, reported api.Story) api.Story {
	if !uploaded.Ended.IsZero() {
		return uploaded
	}
	uploaded.Ended, uploaded.EndReason = reported.Ended, reported.EndReason
	uploaded.Swap.Update(reported.Swap)
	if len(uploaded.Devices) != 1 {
		return uploaded
	}
	uploaded.Devices = slices.Clone(uploaded.Devices)
	d, now := &uploaded.Devices[0], reported.Devices[0]
	if now.Refusals+now.Breaches > d.Refusals+d.Breaches {
		uploaded.Events = reported.Events
	}
	d.PeakMemoryBytes = max(d.PeakMemoryBytes, now.PeakMemoryBytes)
	d.NeededMemoryBytes = max(d.NeededMemoryBytes, now.NeededMemoryBytes)
	d.PeakComputePercent = max(d.PeakComputePercent, now.PeakComputePercent)
	d.ThrottledSeconds = max(d.ThrottledSeconds, now.ThrottledSeconds)
	d.Refusals = max(d.Refusals, now.Refusals)
	d.Breaches, d.Kills = max(d.Breaches, now.Breaches), max(d.Kills, now.Kills)
	d.ShareHours, d.Cost = max(d.ShareHours, now.ShareHours), max(d.Cost, now.Cost)
	return uploaded
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
