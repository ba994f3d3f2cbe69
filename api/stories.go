package api

import (
	"context"
	"slices"
	"time"
)

// Owner identifies the process that holds a local grant. Unlike [Process], it has no command line.
type Owner struct {
	PID int `json:"pid"`
	UID int `json:"uid"`
}

// EventKind says what happened to a tenant.
type EventKind string

// The kinds of event.
const (
	// EventOutOfMemory means that allocations returned a CUDA out-of-memory error.
	EventOutOfMemory EventKind = "out_of_memory"
	// EventViolation means that the enforcer found the tenant over its memory limit, and killed nothing.
	EventViolation EventKind = "violation"
	// EventKill means that the enforcer killed processes for a violation.
	EventKill EventKind = "kill"
)

// Event is a memory problem of a grant on one device.
type Event struct {
	// Time is when the hypervisor noticed it. Repeats within the same minute are one event, with the latest time.
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Count is the number of errors, violations or killed processes.
	Count uint64 `json:"count"`
	// Shares and LimitBytes are the size of the grant at that time.
	Shares     float64 `json:"shares"`
	LimitBytes uint64  `json:"limit_bytes"`
	// UsedBytes is the memory that the tenant held. It is zero if its processes had already exited.
	UsedBytes uint64 `json:"used_bytes,omitempty"`
}

// SwapHistory is what swapping has done to a tenant, on all of its devices. The fields are those of [GrantSwap].
type SwapHistory struct {
	SwapIns     uint64  `json:"swap_ins"`
	SwapOuts    uint64  `json:"swap_outs"`
	WaitSeconds float64 `json:"wait_seconds"`
}

// Update takes a later reading of the totals. One that is missing or out of date changes nothing.
func (h *SwapHistory) Update(later SwapHistory) {
	h.SwapIns, h.SwapOuts = max(h.SwapIns, later.SwapIns), max(h.SwapOuts, later.SwapOuts)
	h.WaitSeconds = max(h.WaitSeconds, later.WaitSeconds)
}

// HadMemoryTrouble reports whether the tenant got an out-of-memory error, or exceeded its memory limit.
func (s Story) HadMemoryTrouble() bool {
	return slices.ContainsFunc(s.Devices, func(d StoryDevice) bool { return d.Refusals+d.Breaches > 0 })
}

// NomadStories returns the histories of Nomad's active grants, and of a few that ended in the last day.
func (c *Client) NomadStories(ctx context.Context) ([]Story, error) {
	return call[[]Story](ctx, c, "GET", "/v1/nomad/stories", nil)
}
