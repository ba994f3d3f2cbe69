// Package dashboard is the web dashboard of a host or a cluster, and the data that it shares with `prorata top`.
//
// The hypervisor and the operator each build a [Snapshot] on request, and add to a [History] every few seconds.
// [Handler] serves both as JSON, along with the browser code in page/.
package dashboard

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

// Snapshot is the state of a host or a cluster at one moment.
type Snapshot struct {
	Title   string   `json:"title"`
	Devices []Device `json:"cards"`
	// Queue is nil for a host.
	Queue []Gang   `json:"queue"`
	Notes []string `json:"notes,omitempty"`
	// Quotas is nil unless the operator has a quota file.
	Quotas *Quotas `json:"quotas,omitempty"`
	// Rows are the dashboard's table of tenants, including ended ones. They have their own routes.
	Rows []Row `json:"-"`
}

// Device is one device, or in a cluster a pool of identical devices whose node does not report them one by one.
type Device struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Model string `json:"model"`
	// Problem says why the device accepts no new tenant, or cannot grant all of its unused capacity.
	Problem string `json:"problem,omitempty"`
	Shares  int    `json:"shares"`
	// Free shares can be granted. Stranded shares are not held by any tenant, but cannot be granted.
	Free     int `json:"free"`
	Stranded int `json:"stranded"`
	// ComputePercent is the sum of its tenants' compute requests, and Busy is its utilization.
	ComputePercent float64  `json:"compute_percent"`
	Busy           *int     `json:"busy_percent,omitempty"`
	Tenants        []Tenant `json:"tenants"`
	History        []Point  `json:"history,omitempty"`

	// Label is the short name, such as "GPU 0". Node is set in a cluster, and Count for a pool.
	Label string `json:"label"`
	UUID  string `json:"uuid,omitempty"`
	Node  string `json:"node,omitempty"`
	Count int    `json:"count,omitempty"`
	// Unhealthy and Cordon are the messages of these two states, which are independent. Problem includes them.
	Unhealthy string `json:"unhealthy,omitempty"`
	Cordon    string `json:"cordon,omitempty"`
	// UnhealthyCount and CordonedCount say how many of a pool's devices are in each state.
	UnhealthyCount int `json:"unhealthy_count,omitempty"`
	CordonedCount  int `json:"cordoned_count,omitempty"`
	// Offline says why a cluster cannot reach the device, whose health is then not known.
	Offline string `json:"offline,omitempty"`
	// FreeMemoryBytes is not granted, and is zero if the device accepts no tenants.
	// MemoryUsedBytes is the driver's reading.
	MemoryBytes        uint64  `json:"memory_bytes"`
	FreeMemoryBytes    uint64  `json:"free_memory_bytes"`
	MemoryUsedBytes    *uint64 `json:"memory_used_bytes,omitempty"`
	TemperatureCelsius *int    `json:"temperature_celsius,omitempty"`
	PowerWatts         *int    `json:"power_watts,omitempty"`
	TimeSliced         bool    `json:"time_sliced,omitempty"`
	// Sampled is when a cluster's node took the readings.
	Sampled time.Time `json:"sampled,omitzero"`
	// Swap is zero unless the device has a swap region, which Shares, Free, Stranded and FreeMemoryBytes leave out.
	Swap grantsummary.SwapRegion `json:"swap,omitzero"`
}

// Tenant is one grant or allocation on a device. With no ID it is the sum of several.
type Tenant struct {
	ID     string  `json:"id"`
	Name   string  `json:"name"`
	Shares float64 `json:"shares"`
	// MemoryBytes and ComputePercent are its memory limit and compute request.
	MemoryBytes    uint64  `json:"memory_bytes"`
	ComputePercent float64 `json:"compute_percent"`
	// The measured usage is nil if it is not known.
	MemoryUsedBytes    *uint64  `json:"memory_used_bytes,omitempty"`
	ComputeUsedPercent *float64 `json:"compute_used_percent,omitempty"`
	Notes              string   `json:"remarks,omitempty"`
	History            []Point  `json:"history,omitempty"`
	// Swap is set for a tenant of the device's swap region.
	Swap *grantsummary.Swap `json:"swap,omitempty"`
}

// Gang is a job in the operator's queue.
type Gang struct {
	Job      string `json:"job"`
	Phase    string `json:"phase"`
	Members  int    `json:"members"`
	Priority int    `json:"priority"`
	Reason   string `json:"reason"`
}

// FromStatus returns the snapshot of a hypervisor's host.
func FromStatus(status api.Status) Snapshot {
	s := Snapshot{Title: status.Hostname, Devices: []Device{}, Notes: slices.Clone(status.Warnings)}
	for _, breach := range status.Breaches {
		s.Notes = append(s.Notes, breach.Message)
	}
	for _, d := range status.Devices {
		dev := deviceOf(d, status)
		for _, grant := range status.Grants {
			for _, h := range grant.Devices {
				if h.UUID == d.UUID {
					dev.Tenants = append(dev.Tenants, tenantOf(grant, h))
				}
			}
		}
		s.Devices = append(s.Devices, dev)
	}
	return s
}

// DeviceWith returns a device that has a capacity, and no tenants or readings yet.
func DeviceWith(c grantsummary.Capacity) Device {
	c.Swap.Outside = grantsummary.Sum{} // it becomes one of the tenants
	return Device{
		ID: c.UUID, UUID: c.UUID, Name: c.Name, Label: c.Label, Tenants: []Tenant{},
		Shares: c.Shares, Free: c.Free, Stranded: c.Stranded, Problem: c.Shortage,
		MemoryBytes: c.MemoryBytes, FreeMemoryBytes: c.FreeMemoryBytes,
		ComputePercent: c.ComputePercent, TimeSliced: c.TimeSliced, Swap: c.Swap,
	}
}

func deviceOf(d api.Device, status api.Status) Device {
	dev := DeviceWith(grantsummary.CapacityOf(d, status))
	dev.Model, dev.Busy = d.Model, d.Reading.UtilizationPercent
	dev.TemperatureCelsius, dev.PowerWatts = d.Reading.TemperatureCelsius, d.Reading.PowerWatts
	// A device that does not answer has an empty reading, which must not be shown as idle.
	if d.Reading != (device.Reading{Health: d.Reading.Health}) { // a lost GPU still has its XID counts
		dev.MemoryUsedBytes = &d.Reading.MemoryUsedBytes
	}
	if !d.Healthy {
		dev.Unhealthy = "unhealthy: " + d.Problem
	}
	if d.Cordoned {
		dev.Cordon = d.CordonNotice()
	}
	if d.MIG != nil {
		dev.Model += " MIG " + d.MIG.Profile
	}
	if !d.IsShared() {
		dev.MarkUnavailable("not shared")
	} else if dev.Outage() != "" {
		dev.MarkUnavailable(dev.Outage())
	}
	return dev
}

// hasFailed reports whether every tenant of the device is on an unhealthy GPU, which in a pool needs all of them to be.
func (d *Device) hasFailed() bool {
	return d.Unhealthy != "" && max(d.UnhealthyCount, 1) >= d.Count
}

// Outage returns the messages of a device that is unhealthy, cordoned or both, and otherwise "".
func (d *Device) Outage() string {
	if d.Unhealthy != "" && d.Cordon != "" {
		return d.Unhealthy + "; " + d.Cordon
	}
	return d.Unhealthy + d.Cordon
}

// MarkUnavailable records why the device accepts no tenants, and counts what was free as stranded.
func (d *Device) MarkUnavailable(problem string) {
	d.Problem = problem
	d.Stranded += d.Free
	d.Free, d.FreeMemoryBytes, d.Swap.Free = 0, 0, 0
}

func tenantOf(grant api.Grant, h api.Holding) Tenant {
	var notes []string
	addNote := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	addNote(grant.Frozen, "paused")
	addNote(h.ComputeLimitPercent > 0, fmt.Sprintf("limit %.4g%%", h.ComputeLimitPercent))
	addNote(h.HeldSeconds >= 1, fmt.Sprintf("throttled %.0f s", h.HeldSeconds))
	addNote(h.Refusals > 0, fmt.Sprint(h.Refusals, " OOM"))
	addNote(h.Kills > 0, fmt.Sprint(h.Kills, " killed"))
	return Tenant{
		ID:                 grant.ID,
		Name:               grant.Tenant().String(),
		Shares:             h.Shares,
		MemoryBytes:        h.MemoryBytes,
		ComputePercent:     h.ComputePercent,
		MemoryUsedBytes:    new(max(h.MemoryUsedBytes, h.MemoryMeasuredBytes)),
		ComputeUsedPercent: h.ComputeUsedPercent,
		Notes:              strings.Join(notes, ", "),
		Swap:               grantsummary.SwapOf(grant, h),
	}
}
