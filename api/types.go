// Package api is the hypervisor's control API: its types and a client. An integration, such as the Nomad plugin or the
// OCI hook, needs nothing else of the hypervisor. docs/internals/formats.md describes the routes.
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
	// Peers go with ShareIDs. [Client.FindTask] gives them.
	Peers Peers `json:"peers,omitzero"`
	// Shares is a number of shares of each device.
	Shares int `json:"shares,omitempty"`
	// MemoryBytes is an exact amount of each device.
	MemoryBytes uint64 `json:"memory_bytes,omitempty"`
	// ComputePercent goes with MemoryBytes. By default it is in proportion to the memory.
	ComputePercent float64 `json:"compute_percent,omitempty"`
	// ComputeTFLOPS asks for compute by the catalogue's FP16 figure, in place of ComputePercent.
	ComputeTFLOPS float64 `json:"compute_tflops,omitempty"`
	// ComputeLimitPercent limits the tenant's part of each device's time. By default there is no limit.
	ComputeLimitPercent float64 `json:"compute_limit_percent,omitempty"`
	// QoS is medium by default.
	QoS device.QoS `json:"qos,omitempty"`
	// Swappable asks for shares of a swap region, whose memory may be moved to host RAM. With ShareIDs it is
	// ignored, because the IDs say which kind they are.
	Swappable bool `json:"swappable,omitempty"`
	Selector
	// Container is set if the grant is for a container.
	Container *Container `json:"container,omitempty"`
	// Devices is how many devices are wanted. The default is one.
	Devices int `json:"devices,omitempty"`
	// Command describes the tenant in the status. [JoinCommand] makes one.
	Command string `json:"command,omitempty"`
	// Tenant says that the caller will become the tenant. The enforcer then attributes the caller and its descendants
	// to the grant, even if they change their environment.
	Tenant bool `json:"tenant,omitempty"`
	// HasChildren says that the caller already has child processes, which do not belong to the tenant.
	HasChildren bool `json:"has_children,omitempty"`
}

// Reservation is the answer to a [Request].
type Reservation struct {
	Grant Grant `json:"grant"`
	// Granted says what the request was rounded to, on devices that have fixed sizes.
	Granted string `json:"granted,omitempty"`
	// Edits contain the grant's secret, so no other response includes them.
	Edits device.Edits `json:"edits"`
}

// Grant is what one tenant holds.
type Grant struct {
	ID      string     `json:"id"`
	Created time.Time  `json:"created"`
	Devices []Holding  `json:"devices"`
	QoS     device.QoS `json:"qos"`
	// Frozen means that the tenant's GPU work is paused.
	Frozen bool `json:"frozen,omitempty"`
	// Swappable means that the tenant's memory may be swapped out. Swap is then set, but only in a [Status].
	Swappable bool       `json:"swappable,omitempty"`
	Swap      *GrantSwap `json:"swap,omitempty"`
	// RuntimeInfo is set on sliced devices, whose tenants have no stub.
	RuntimeInfo []RuntimeInfo `json:"runtime_info,omitempty"`
	// Either Process or Nomad is set.
	Process *Process `json:"process,omitempty"`
	Nomad   *Nomad   `json:"nomad,omitempty"`
	// Container is set if the tenant is a container.
	Container *Container `json:"container,omitempty"`
	// Warnings are for the tenant's owner.
	Warnings []string `json:"warnings,omitempty"`
}

// Holding is a grant's allocation on one device.
type Holding struct {
	UUID           string  `json:"uuid"`
	MemoryBytes    uint64  `json:"memory_bytes"`
	ComputePercent float64 `json:"compute_percent"`
	// ComputeLimitPercent is zero if there is no compute limit.
	ComputeLimitPercent float64 `json:"compute_limit_percent,omitempty"`
	// MeteredSeconds is the GPU time that the tenant's processes have measured, which they do only while they have a
	// compute limit or a contending tenant. HeldSeconds is how long a compute limit, time-slicing or a pause has
	// throttled their launches. If a tenant has several grants on one device, the first one reports both values.
	MeteredSeconds float64 `json:"metered_seconds"`
	HeldSeconds    float64 `json:"held_seconds"`
	// BusySeconds is the tenant's GPU time, as the stub or the driver measures it. The two percentages cover the last
	// second. All three are nil if neither source reports them.
	BusySeconds        *float64 `json:"busy_seconds,omitempty"`
	ComputeUsedPercent *float64 `json:"compute_used_percent,omitempty"`
	EncoderPercent     *float64 `json:"encoder_percent,omitempty"`
	// Shares is the number of shares for which the holding is charged.
	Shares float64 `json:"shares,omitempty"`
	// Breaches counts the limit violations that the enforcer has found, and Kills the processes that it has killed.
	Breaches uint64 `json:"breaches,omitempty"`
	Kills    uint64 `json:"kills,omitempty"`
	// Slice is the holding's hardware partition, if it has one.
	Slice *device.Slice `json:"slice,omitempty"`
	// MemoryUsedBytes and Refusals, the count of allocations that got CUDA out-of-memory, are reported by the tenant's
	// processes. They keep no count on a device that they have whole, so there MemoryUsedBytes is the device's own
	// reading.
	MemoryUsedBytes uint64 `json:"memory_used_bytes"`
	Refusals        uint64 `json:"refusals"`
	// MemoryMeasuredBytes is the memory that the driver reports for the tenant's processes, whether or not they use the
	// stub. Each of a tenant's grants on a device shows the same value.
	MemoryMeasuredBytes uint64 `json:"memory_measured_bytes"`
	// MemoryEnforcement says what holds the tenant to its memory. DriverLimitBytes is the driver's hard limit on the
	// tenant's cgroup, if it has one. Both are set only in a [Status].
	MemoryEnforcement MemoryEnforcement `json:"memory_enforcement,omitempty"`
	DriverLimitBytes  uint64            `json:"driver_limit_bytes,omitempty"`
	// Swap is set for a swappable grant. Outside a [Status] it has only GuaranteedBytes.
	Swap *HoldingSwap `json:"swap,omitempty"`
}

// MemoryEnforcement names what fails an allocation that exceeds a tenant's memory.
type MemoryEnforcement string

// The kinds of enforcement.
const (
	// EnforcedByStub leaves a process that bypasses the stub to the enforcer.
	EnforcedByStub MemoryEnforcement = "stub"
	// EnforcedByStubAndDriver adds a hard limit on the tenant's cgroup, which no process in it can bypass.
	EnforcedByStubAndDriver MemoryEnforcement = "stub+driver"
	// EnforcedByHardware is for a whole device or a hardware slice.
	EnforcedByHardware MemoryEnforcement = "hardware"
)

// Breach is a memory limit violation: a tenant has exceeded its limit on a device for longer than the grace period.
type Breach struct {
	// Grants are the IDs of the tenant's grants, which may have ended.
	Grants     []string  `json:"grants"`
	DeviceUUID string    `json:"device_uuid"`
	UsedBytes  uint64    `json:"used_bytes"`
	LimitBytes uint64    `json:"limit_bytes"`
	Since      time.Time `json:"since"`
	// PIDs are its processes on the device, largest first.
	PIDs       []int `json:"pids"`
	KilledPIDs []int `json:"killed_pids,omitempty"`
	// Message describes the violation, and the action that was taken.
	Message string `json:"message"`
}

// Process is the owner of a local grant.
type Process struct {
	PID     int    `json:"pid"`
	UID     int    `json:"uid"`
	Command string `json:"command,omitempty"`
}

// Nomad is the owner of a grant that Nomad reserved. Every field but ShareIDs is empty until the hypervisor has seen
// the allocation in Nomad's API.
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

// Device is a device with its free capacity.
type Device struct {
	device.Offer
	FreeShares         int     `json:"free_shares"`
	FreeMemoryBytes    uint64  `json:"free_memory_bytes"`
	FreeComputePercent float64 `json:"free_compute_percent"`
	// NomadShareIDs are held by Nomad's grants.
	NomadShareIDs []string       `json:"nomad_share_ids,omitempty"`
	Reading       device.Reading `json:"reading"`
	// UnattributedBytes are held by processes that cannot be attributed to a grant. It is set only in a [Status].
	UnattributedBytes uint64 `json:"unattributed_bytes,omitempty"`
	// ForeignBytes is the memory of unmanaged processes: the part of UnattributedBytes that certainly belongs to no
	// tenant. It does not count as free.
	ForeignBytes uint64 `json:"foreign_bytes,omitempty"`
	// Arbitrated means that the device's tenants are being time-sliced. It is set only in a [Status].
	Arbitrated bool `json:"arbitrated,omitempty"`
	// Breaches and Kills are as in a [Holding], since the hypervisor started.
	Breaches uint64 `json:"breaches,omitempty"`
	Kills    uint64 `json:"kills,omitempty"`
	// OOMErrors counts its tenants' CUDA out-of-memory errors since the hypervisor started, also of ended grants.
	OOMErrors uint64 `json:"oom_errors,omitempty"`
	// SwapUse is set if the device has a swap region. The fields above then leave that region out.
	SwapUse *DeviceSwap `json:"swap_use,omitempty"`
}

// Status is the state of a host.
type Status struct {
	Hostname string `json:"hostname"`
	Version  string `json:"version"`
	// Scheduler is the time-slicing policy.
	Scheduler string   `json:"scheduler"`
	Devices   []Device `json:"devices"`
	// Grants are in order of age.
	Grants []Grant `json:"grants"`
	// Standby has the grants of Nomad tasks that have finished while their allocation goes on. They are not charged.
	// Nomad still counts their shares, and may run the task again, which makes the grant active once more.
	Standby []Grant `json:"standby,omitempty"`
	// Breaches lists those that led to a kill in the last hour, followed by those that are still in progress.
	Breaches []Breach `json:"breaches,omitempty"`
	// FollowingNomad is true while the hypervisor can read the node's allocations.
	FollowingNomad bool `json:"following_nomad"`
	// Maintenance means that the host is in maintenance mode: the hypervisor has no driver open, and Devices shows
	// their last known state.
	Maintenance bool `json:"maintenance,omitempty"`
	// Stalled means that no grant can be made, because the ledger or a grant's directory cannot be written.
	Stalled bool `json:"stalled,omitempty"`
	// SwapMemory is set on a host that has a swap region.
	SwapMemory *HostSwap `json:"swap_memory,omitempty"`
	// Warnings are for the host's administrator.
	Warnings []string `json:"warnings,omitempty"`
}
