// Package api is the hypervisor's control API: its types and a client. It is all that an entrance
// needs to know of the hypervisor. docs/formats.md describes the routes.
package api

import (
	"time"

	"github.com/prorata-gpu/prorata/device"
)

// Request asks for a grant. Exactly one of ShareIDs, Shares and MemoryBytes is set.
//
// A grant for ShareIDs belongs to Nomad. Any other belongs to the process that asks, and lasts
// until that process has exited and no other is using the grant.
type Request struct {
	// ShareIDs are those that Nomad allotted for one device block. Any Nomad grant that holds one of
	// them is ended.
	ShareIDs []string `json:"share_ids,omitempty"`
	// Shares is a number of shares of each device.
	Shares int `json:"shares,omitempty"`
	// MemoryBytes is an exact amount of each device.
	MemoryBytes uint64 `json:"memory_bytes,omitempty"`
	// ComputePercent goes with MemoryBytes. By default it is in proportion to the memory.
	ComputePercent float64 `json:"compute_percent,omitempty"`
	// ComputeTFLOPS asks for compute by the catalogue's FP16 figure, in place of ComputePercent.
	ComputeTFLOPS float64 `json:"compute_tflops,omitempty"`
	// ComputeLimitPercent caps the tenant's part of each device's time. By default there is no cap.
	ComputeLimitPercent float64 `json:"compute_limit_percent,omitempty"`
	// QoS is medium by default.
	QoS device.QoS `json:"qos,omitempty"`
	Selector
	// Container is set if the grant is for one.
	Container *Container `json:"container,omitempty"`
	// Devices is how many devices are wanted. The default is one.
	Devices int `json:"devices,omitempty"`
	// Command describes the tenant in the status.
	Command string `json:"command,omitempty"`
	// Tenant says that the caller will become the tenant. The enforcer then holds it and its
	// descendants to the grant, whatever they do to their environment.
	Tenant bool `json:"tenant,omitempty"`
	// HasChildren says that the caller already has children, which are no part of the tenant.
	HasChildren bool `json:"has_children,omitempty"`
}

// Reservation is the answer to a [Request].
type Reservation struct {
	Grant Grant `json:"grant"`
	// Granted says what the request was rounded to, on devices that have fixed sizes.
	Granted string `json:"granted,omitempty"`
	// Edits hold the grant's secret, and are given out only here.
	Edits device.Edits `json:"edits"`
}

// Grant is what one tenant holds.
type Grant struct {
	ID      string     `json:"id"`
	Created time.Time  `json:"created"`
	Devices []Holding  `json:"devices"`
	QoS     device.QoS `json:"qos"`
	// Frozen means that its launches are held back.
	Frozen bool `json:"frozen,omitempty"`
	// RuntimeInfo is set on sliced devices, whose tenants have no stub.
	RuntimeInfo []RuntimeInfo `json:"runtime_info,omitempty"`
	// Either Process or Nomad is set.
	Process *Process `json:"process,omitempty"`
	Nomad   *Nomad   `json:"nomad,omitempty"`
	// Container is set if the tenant is one.
	Container *Container `json:"container,omitempty"`
	// Warnings are for the tenant's owner.
	Warnings []string `json:"warnings,omitempty"`
}

// Holding is a grant's part of one device.
type Holding struct {
	UUID           string  `json:"uuid"`
	MemoryBytes    uint64  `json:"memory_bytes"`
	ComputePercent float64 `json:"compute_percent"`
	// ComputeLimitPercent is zero if there is no cap.
	ComputeLimitPercent float64 `json:"compute_limit_percent,omitempty"`
	// MeteredSeconds is the device time that the tenant's processes have measured, which they do only
	// while they have a cap or a rival. HeldSeconds is how long a cap, a turn or a freeze has held back
	// their launches. Of a tenant's grants on one device, the first has both.
	MeteredSeconds float64 `json:"metered_seconds"`
	HeldSeconds    float64 `json:"held_seconds"`
	// BusySeconds is the tenant's device time, by the stub or the driver. The two percentages are of the
	// last second. All three are nil where neither tells.
	BusySeconds        *float64 `json:"busy_seconds,omitempty"`
	ComputeUsedPercent *float64 `json:"compute_used_percent,omitempty"`
	EncoderPercent     *float64 `json:"encoder_percent,omitempty"`
	// Shares is what the holding is billed as.
	Shares float64 `json:"shares,omitempty"`
	// Breaches and Kills count what the enforcer has found, and the processes that it has killed.
	Breaches uint64 `json:"breaches,omitempty"`
	Kills    uint64 `json:"kills,omitempty"`
	// Slice is set if the hardware has made one for the holding.
	Slice *device.Slice `json:"slice,omitempty"`
	// MemoryUsedBytes and Refusals are as the tenant's processes report them. They count nothing
	// on a device that they have whole, so there MemoryUsedBytes is the device's own reading.
	MemoryUsedBytes uint64 `json:"memory_used_bytes"`
	Refusals        uint64 `json:"refusals"`
	// MemoryMeasuredBytes is what the driver says that the tenant's processes hold, with the stub or
	// without. Each of a tenant's grants on a device shows the same figure.
	MemoryMeasuredBytes uint64 `json:"memory_measured_bytes"`
}

// Breach is a tenant that has held too much of a device for longer than the grace period.
type Breach struct {
	// Grants are the tenant's IDs. They may have ended.
	Grants     []string  `json:"grants"`
	DeviceUUID string    `json:"device_uuid"`
	UsedBytes  uint64    `json:"used_bytes"`
	LimitBytes uint64    `json:"limit_bytes"`
	Since      time.Time `json:"since"`
	// PIDs are its processes on the device, largest first.
	PIDs       []int `json:"pids"`
	KilledPIDs []int `json:"killed_pids,omitempty"`
	// Message says all this, and what was done.
	Message string `json:"message"`
}

// Process is the owner of a local grant.
type Process struct {
	PID     int    `json:"pid"`
	UID     int    `json:"uid"`
	Command string `json:"command,omitempty"`
}

// Nomad is the owner of a grant that Nomad reserved. All but ShareIDs is empty until the hypervisor
// has seen the allocation in Nomad's API.
type Nomad struct {
	// ShareIDs are sorted.
	ShareIDs     []string `json:"share_ids"`
	Namespace    string   `json:"namespace,omitempty"`
	Job          string   `json:"job,omitempty"`
	AllocationID string   `json:"allocation_id,omitempty"`
	Task         string   `json:"task,omitempty"`
	// Driver is the task driver, such as exec or docker.
	Driver string `json:"driver,omitempty"`
}

// Device is a device with what is left of it.
type Device struct {
	device.Offer
	FreeShares         int     `json:"free_shares"`
	FreeMemoryBytes    uint64  `json:"free_memory_bytes"`
	FreeComputePercent float64 `json:"free_compute_percent"`
	// NomadShareIDs are held by Nomad's grants.
	NomadShareIDs []string       `json:"nomad_share_ids,omitempty"`
	Reading       device.Reading `json:"reading"`
	// UnattributedBytes are held by processes that cannot be shown to belong to a grant. Only the
	// devices of a [Status] have the figure.
	UnattributedBytes uint64 `json:"unattributed_bytes,omitempty"`
	// ForeignBytes is the part of that which is surely no tenant's, and so is not free.
	ForeignBytes uint64 `json:"foreign_bytes,omitempty"`
	// Arbitrated means that its tenants are taking turns. It too is only in a [Status].
	Arbitrated bool `json:"arbitrated,omitempty"`
	// Breaches and Kills are as in a [Holding], since the hypervisor started.
	Breaches uint64 `json:"breaches,omitempty"`
	Kills    uint64 `json:"kills,omitempty"`
}

// Status is the state of a host.
type Status struct {
	Hostname string `json:"hostname"`
	Version  string `json:"version"`
	// Scheduler is the policy for turns.
	Scheduler string   `json:"scheduler"`
	Devices   []Device `json:"devices"`
	// Grants are in order of age.
	Grants []Grant `json:"grants"`
	// Breaches are those that led to a kill in the last hour, then those that go on.
	Breaches []Breach `json:"breaches,omitempty"`
	// FollowingNomad is true while the hypervisor can read the node's allocations.
	FollowingNomad bool `json:"following_nomad"`
	// Maintenance means that the hypervisor has no driver open. The devices are then as it last saw them.
	Maintenance bool `json:"maintenance,omitempty"`
	// Stalled means that no grant can be made, because the ledger or a grant's directory cannot be written.
	Stalled bool `json:"stalled,omitempty"`
	// Warnings are for the host's administrator.
	Warnings []string `json:"warnings,omitempty"`
}
