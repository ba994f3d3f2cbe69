package dashboard

import (
	"math"
	"slices"
	"time"
)

// The overview is polled every two seconds, so it has no tenant's history, and only a thinned one of each device.
const (
	maxDevicePoints   = 90
	maxOverviewPoints = 4000
)

// View is what the browser draws: overview.json, or for one tenant tenant.json.
type View struct {
	Title   string `json:"title"`
	Cluster bool   `json:"cluster"`
	// Time is by the server's clock, like all other times in the view.
	Time    time.Time    `json:"time"`
	Devices []ViewDevice `json:"devices"`
	Tenants []Row        `json:"tenants"`
	Queue   []Gang       `json:"queue,omitempty"`
	Quotas  *Quotas      `json:"quotas,omitempty"`
	Notes   []string     `json:"notes,omitempty"`
	// Totals are only in the overview.
	Totals *Totals `json:"totals,omitempty"`
	// History is that of the one tenant, in full.
	History []Point `json:"history,omitempty"`
}

// ViewDevice is a device without its tenants, which the view lists once.
type ViewDevice struct {
	Device
	// Tenants hides the embedded field from the JSON encoder.
	Tenants struct{} `json:"tenants,omitzero"`
}

func (h *History) newView(s Snapshot, rows []Row, now time.Time) View {
	unhealthy, offline := map[string]bool{}, map[string]bool{}
	for _, dev := range s.Devices {
		unhealthy[dev.ID], offline[dev.ID] = dev.hasFailed(), dev.Offline != ""
	}
	view := View{Title: s.Title, Cluster: s.Queue != nil, Time: now, Devices: []ViewDevice{}, Tenants: []Row{}}
	for _, row := range rows {
		onUnhealthy := slices.ContainsFunc(row.DeviceIDs, func(id string) bool { return unhealthy[id] })
		row.Conditions = row.conditions(now, onUnhealthy, h.throttled(row.ID), h.slowedBySwapping(row.ID))
		if !row.Aggregate {
			if row.active() && slices.ContainsFunc(row.DeviceIDs, func(id string) bool { return offline[id] }) {
				row.Conditions = append(row.Conditions, Condition{"offline", Notice})
			}
			row.Color = h.color(row.ID, now)
		}
		view.Tenants = append(view.Tenants, row)
	}
	return view
}

func (h *History) overview(s Snapshot, now time.Time) View {
	view := h.newView(s, limitEnded(s.Rows, now), now)
	view.Queue, view.Quotas, view.Notes, view.Totals = s.Queue, s.Quotas, s.Notes, new(totalsOf(s))
	for i := range view.Tenants {
		view.Tenants[i].Details, view.Tenants[i].Events = Details{}, nil
	}
	limit := min(max(maxOverviewPoints/max(len(s.Devices), 1), minPointsPerPlot), maxDevicePoints)
	for _, dev := range s.Devices {
		dev.History = h.points(limit, seriesKey{device: dev.ID})
		view.Devices = append(view.Devices, ViewDevice{Device: dev})
	}
	return view
}

// tenantView has no tenant unless the snapshot does, so a caller gets no history that its snapshot hides.
func (h *History) tenantView(s Snapshot, id string, now time.Time) View {
	i := slices.IndexFunc(s.Rows, func(r Row) bool { return r.ID == id && !r.Aggregate })
	if i < 0 {
		return h.newView(s, nil, now)
	}
	view := h.newView(s, s.Rows[i:i+1], now)
	view.History = h.points(math.MaxInt, seriesKey{tenant: id})
	for _, dev := range s.Devices {
		if slices.Contains(s.Rows[i].DeviceIDs, dev.ID) {
			view.Devices = append(view.Devices, ViewDevice{Device: dev})
		}
	}
	return view
}
