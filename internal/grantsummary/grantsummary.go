// Package grantsummary condenses a grant's status and history, and what the grants leave of a device, into the figures
// that the dashboard shows. A host's dashboard uses them directly, and the cluster's gets them as JSON through the
// plugin's stats. So a key may be added but never changed, and none may name a job or a namespace.
package grantsummary

import (
	"iter"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/rightsize"
)

// Summary describes one grant, which may have ended. A grant has the same size on each of its devices, and sizes and
// usage are per device: memory is that of the fullest, and compute is the mean. Counters and costs are totals.
// A pointer is nil where the value is not known.
type Summary struct {
	Grant      string `json:"grant,omitempty"`
	Allocation string `json:"allocation,omitempty"`
	// ShareID is the lowest share ID of a Nomad grant.
	ShareID   string    `json:"share_id,omitempty"`
	UUIDs     []string  `json:"uuids,omitempty"`
	Started   time.Time `json:"started,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`
	EndReason string    `json:"end_reason,omitempty"`
	Paused    bool      `json:"paused,omitempty"`

	// Shares are those for which it is charged.
	Shares           float64 `json:"shares"`
	MemoryLimitBytes uint64  `json:"memory_limit_bytes"`
	MemoryUsedBytes  *uint64 `json:"memory_used_bytes,omitempty"`
	PeakMemoryBytes  *uint64 `json:"peak_memory_bytes,omitempty"`

	ComputeRequestPercent float64  `json:"compute_request_percent"`
	ComputeLimitPercent   float64  `json:"compute_limit_percent,omitempty"`
	ComputeUsedPercent    *float64 `json:"compute_used_percent,omitempty"`
	// PeakComputePercent is the mean of the busiest minute.
	PeakComputePercent *float64 `json:"peak_compute_percent,omitempty"`
	ThrottledSeconds   float64  `json:"throttled_seconds,omitempty"`

	// Whole and Sliced mean that the grant is of whole devices or of an NPU, where OOMErrors are not counted.
	Whole  bool `json:"whole,omitempty"`
	Sliced bool `json:"sliced,omitempty"`
	// NeededMemoryBytes is the most that an out-of-memory error showed it to need, with the request that failed.
	NeededMemoryBytes uint64 `json:"needed_memory_bytes,omitempty"`

	// OOMErrors are those at its own memory limit, and not those that the driver returns when the device is full.
	OOMErrors  uint64      `json:"oom_errors,omitempty"`
	Violations uint64      `json:"violations,omitempty"`
	Kills      uint64      `json:"kills,omitempty"`
	Events     []api.Event `json:"events,omitempty"`

	ShareHours *float64 `json:"share_hours,omitempty"`
	// Cost is so far, and CostPerHour at the current size. Both are nil if the devices have no price.
	Cost        *float64 `json:"cost,omitempty"`
	CostPerHour *float64 `json:"cost_per_hour,omitempty"`

	// RecommendedShares is zero if there is too little data. Each share has ShareBytes of memory.
	RecommendedShares int    `json:"recommended_shares,omitempty"`
	Recommendation    string `json:"recommendation,omitempty"`
	ShareBytes        uint64 `json:"share_bytes,omitempty"`
	// RecommendedBytes is the memory limit that a grant of RecommendedShares would have. It is zero if not known.
	RecommendedBytes uint64 `json:"recommended_bytes,omitempty"`
	// ExceedsDevice means that it needed more memory than its device has, so RecommendedShares is not enough.
	ExceedsDevice bool `json:"exceeds_device,omitempty"`

	// Swap is set for a swappable grant, whose memory figures above include what is swapped out.
	Swap *Swap `json:"swap,omitempty"`
}

// All yields a summary of each grant, in order, followed by one for each story of another grant that has ended.
func All(status api.Status, stories []api.Story) iter.Seq[Summary] {
	return func(yield func(Summary) bool) {
		byID := make(map[string]*api.Story, len(stories))
		for i := range stories {
			byID[stories[i].ID] = &stories[i]
		}
		for _, grant := range status.Grants {
			var summary Summary
			if story := byID[grant.ID]; story != nil {
				summary = ofStory(*story)
			}
			delete(byID, grant.ID)
			summary.update(grant)
			summary.fit(status.Devices)
			if !yield(summary) {
				return
			}
		}
		for _, story := range stories {
			if byID[story.ID] == nil || story.Ended.IsZero() || len(story.Devices) == 0 {
				continue
			}
			summary := ofStory(story)
			summary.fit(status.Devices)
			if !yield(summary) {
				return
			}
		}
	}
}

// fit adds what depends on the grant's device. An NPU's slice or a whole GPU is not a multiple of a share's memory.
func (s *Summary) fit(devices []api.Device) {
	i := slices.IndexFunc(devices, func(d api.Device) bool { return slices.Contains(s.UUIDs, d.UUID) })
	if i < 0 {
		return
	}
	d := devices[i]
	s.Sliced = !d.HasStub()
	switch {
	case s.RecommendedShares == 0 || !d.IsShared():
	case s.Whole && float64(s.RecommendedShares) >= s.Shares:
		s.RecommendedBytes = s.MemoryLimitBytes
	case s.Sliced:
		// Only some counts can be requested, so this is the smallest of them that is enough.
		for count := s.RecommendedShares; count <= d.Shares && s.RecommendedBytes == 0; count++ {
			if size, err := d.SizeOf(count); err == nil {
				s.RecommendedShares, s.RecommendedBytes = count, size.MemoryBytes
			}
		}
	default:
		s.RecommendedBytes = d.Amount(s.RecommendedShares).MemoryBytes
	}
}

func ofStory(story api.Story) Summary {
	if len(story.Devices) == 0 {
		return Summary{}
	}
	first := story.Devices[0]
	s := Summary{
		Grant: story.ID, Allocation: story.Tenant.Allocation, ShareID: story.ShareID,
		Started: story.Created, Ended: story.Ended, EndReason: story.EndReason, Events: story.Events,
		Shares: first.Shares, ShareBytes: first.ShareBytes, MemoryLimitBytes: first.MemoryBytes,
		ComputeRequestPercent: first.ComputePercent, ComputeLimitPercent: first.ComputeLimitPercent,
		Whole: first.Whole,
	}
	var use api.Use
	var shareHours, cost, costPerHour float64
	timed := false
	for _, d := range story.Devices {
		s.UUIDs = append(s.UUIDs, d.UUID)
		use.Add(d.Use)
		shareHours += d.ShareHours
		cost += d.Cost
		timed = timed || d.Timed
		if d.DeviceShares > 0 {
			costPerHour += api.Record{Terms: d.Terms, Held: time.Hour}.Cost()
		}
	}
	s.ShareHours, s.ThrottledSeconds = &shareHours, use.ThrottledSeconds
	s.OOMErrors, s.Violations, s.Kills = use.Refusals, use.Breaches, use.Kills
	s.NeededMemoryBytes = use.NeededMemoryBytes
	if use.PeakMemoryBytes > 0 {
		s.PeakMemoryBytes = &use.PeakMemoryBytes
	}
	if timed {
		s.PeakComputePercent = &use.PeakComputePercent
	}
	if cost+costPerHour > 0 {
		s.Cost, s.CostPerHour = &cost, &costPerHour
	}
	advice := rightsize.Advise(recordsOf(first.Terms, use, story.Events))
	s.RecommendedShares, s.Recommendation, s.ExceedsDevice = advice.Recommended, advice.Reason, advice.ExceedsDevice
	if first.IsSwappable() {
		s.Swap = &Swap{
			Shares: first.FullShares(), Factor: first.SwapFactor, RegionShares: first.SwapRegionShares,
			ExceedsRegion: advice.ExceedsSwapRegion, SwapHistory: story.Swap,
		}
	}
	return s
}

// recordsOf presents a grant's life as usage records. Each event is an earlier record of the size that the grant had
// then, so that an out-of-memory error does not count once the grant has been made larger.
func recordsOf(terms api.Terms, use api.Use, events []api.Event) []api.Record {
	records := []api.Record{{Day: "latest", Terms: terms, Use: use}}
	for _, event := range events {
		records[0].Refusals, records[0].Breaches = 0, 0
		terms.Shares = event.Shares
		records = append(records, api.Record{Terms: terms, Use: api.Use{Refusals: event.Count}})
	}
	return records
}

// update applies an active grant's status, which may be newer than its history.
func (s *Summary) update(grant api.Grant) {
	s.Grant, s.Started, s.Paused = grant.ID, grant.Created, grant.Frozen
	s.Ended, s.EndReason, s.UUIDs = time.Time{}, "", nil
	if n := grant.Nomad; n != nil && len(n.ShareIDs) > 0 {
		s.Allocation, s.ShareID = n.AllocationID, n.ShareIDs[0]
	}
	var memory, oomErrors uint64
	var compute, throttled float64
	timed := len(grant.Devices) > 0
	for _, h := range grant.Devices {
		s.UUIDs = append(s.UUIDs, h.UUID)
		s.Shares, s.MemoryLimitBytes = h.Shares, h.MemoryBytes
		s.ComputeRequestPercent, s.ComputeLimitPercent = h.ComputePercent, h.ComputeLimitPercent
		memory = max(memory, h.MemoryUsedBytes, h.MemoryMeasuredBytes)
		oomErrors += h.Refusals
		throttled += h.HeldSeconds
		timed = timed && h.ComputeUsedPercent != nil
		if timed {
			compute += *h.ComputeUsedPercent / float64(len(grant.Devices))
		}
	}
	s.MemoryUsedBytes, s.Swap = &memory, s.Swap.withStatus(grant)
	if s.PeakMemoryBytes == nil || *s.PeakMemoryBytes < memory {
		s.PeakMemoryBytes = &memory
	}
	if timed {
		s.ComputeUsedPercent = &compute
	}
	s.OOMErrors, s.ThrottledSeconds = max(s.OOMErrors, oomErrors), max(s.ThrottledSeconds, throttled)
}
