package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// Grant is the record of one grant. Its JSON is the stored format. A record in a [State] is shared by all
// readers, so a writer changes a [Grant.Clone].
type Grant struct {
	ID string `json:"id"`
	// Secret makes the name of the grant's directory unguessable.
	Secret   string    `json:"secret"`
	Created  time.Time `json:"created"`
	Holdings []Holding `json:"holdings"`
	// QoS is zero if none was asked for.
	QoS device.QoS `json:"qos,omitempty"`
	// Requested is what the tenant asked for, unless that was a count of shares.
	Requested Size `json:"requested,omitzero"`
	// Frozen means that the tenant's launches are paused.
	Frozen bool `json:"frozen,omitempty"`
	// Swappable means that the holdings are of swap regions.
	Swappable bool `json:"swappable,omitempty"`
	// Either Process or Nomad is set.
	Process *Process `json:"process,omitempty"`
	Nomad   *Nomad   `json:"nomad,omitempty"`
	// Container is set if the tenant is one.
	Container *Container `json:"container,omitempty"`

	// Revision is that of the [State] in which the record last changed. It is not stored.
	Revision uint64 `json:"-"`
}

// Size is a request in memory and compute, for each of a grant's devices.
type Size struct {
	MemoryBytes    uint64  `json:"memory_bytes,omitempty"`
	ComputePercent float64 `json:"compute_percent,omitempty"`
	TFLOPS         float64 `json:"tflops,omitempty"`
}

// Holding is a grant's part of one device. It has all that is needed to recreate the grant's directory
// after a reboot, before the driver is up.
type Holding struct {
	UUID      string `json:"uuid"`
	CardUUID  string `json:"card_uuid"`
	CardIndex int    `json:"card_index"`
	// Amount is what is reserved for the holding.
	device.Amount
	// Reduced is what the tenant may use, where a resize has made that less.
	Reduced device.Amount `json:"reduced,omitzero"`
	// ComputeLimit is in the unit of Compute. Zero means no limit.
	ComputeLimit uint64 `json:"compute_limit,omitempty"`
	// ContextBytes is the device's estimate for a CUDA context.
	ContextBytes uint64 `json:"context_bytes,omitempty"`
	// Whole means that the hardware keeps the tenant to the holding's memory, so the stub counts nothing.
	Whole bool `json:"whole,omitempty"`
	// Size is set on a partitioned device. So is Slice, once it is made, unless the size is the whole device.
	Size  *device.Template `json:"size,omitempty"`
	Slice *device.Slice    `json:"slice,omitempty"`
	// AskedBytes is what was asked for of a partitioned device, before it was rounded.
	AskedBytes uint64 `json:"asked_bytes,omitempty"`
	// Swap is set in a swappable grant. MemoryBytes is then its limit, and Compute what it is guaranteed.
	Swap Swap `json:"swap,omitzero"`
}

// Swap is what a swappable holding has of its device's swap region.
type Swap struct {
	// Factor is how many times over the region was on offer when the grant was made.
	Factor float64 `json:"factor"`
	// UnswappableBytes are kept on the device for the memory that cannot be swapped out. They may grow.
	UnswappableBytes uint64 `json:"unswappable_bytes"`
}

// Process is the owner of a local grant.
type Process struct {
	process.Identity
	UID     int    `json:"uid"`
	Command string `json:"command,omitempty"`
	// Tenant means that the owner belongs to the grant, and does not merely launch what does. So do its
	// children, from the start time ChildrenSince.
	Tenant        bool   `json:"tenant,omitempty"`
	ChildrenSince uint64 `json:"children_since_ticks,omitempty"`
}

// Container is the container that a grant is for. Of several that were handed one grant, it is the latest.
type Container struct {
	ID           string `json:"id"`
	Name         string `json:"name,omitempty"`
	Pod          string `json:"pod,omitempty"`
	PodNamespace string `json:"pod_namespace,omitempty"`
	// Owner means that the grant was made for this container, and no other can have it.
	Owner bool `json:"owner,omitempty"`
	// Init is its first process, once there is one.
	Init     process.Identity `json:"init,omitzero"`
	Warnings []string         `json:"warnings,omitempty"`
}

// Nomad is the owner of a grant that Nomad reserved.
type Nomad struct {
	// ShareIDs are sorted.
	ShareIDs []string `json:"share_ids"`
	// Task is zero until the grant has been matched with an allocation.
	Task Task `json:"task,omitzero"`
	// Started means that the task has been seen running on the grant, and so is surely its own.
	Started bool `json:"started,omitempty"`
	// Standby means that the task has finished and its allocation has not. The record and its directory stay, because
	// Nomad can run the task again, and does not call the plugin when it does.
	Standby bool `json:"standby,omitempty"`
	// Meta is what the task asks for, and Warnings say what of that it has not got.
	Meta     Meta     `json:"meta,omitzero"`
	Warnings []string `json:"warnings,omitempty"`
}

// Task names one task of a Nomad allocation.
type Task struct {
	Namespace    string `json:"namespace"`
	Job          string `json:"job"`
	AllocationID string `json:"allocation_id"`
	Name         string `json:"name"`
}

// IsZero reports whether no task is named.
func (t Task) IsZero() bool { return t == Task{} }

// Meta is a task's settings, as its job spells them. Each is empty if it is not set.
type Meta struct {
	ComputeLimit string `json:"compute_limit,omitempty"`
	QoS          string `json:"qos,omitempty"`
	Memory       string `json:"memory,omitempty"`
	TFLOPS       string `json:"tflops,omitempty"`
	// Driver is the task driver.
	Driver string `json:"driver,omitempty"`
	// Labels are the meta keys by which usage is recorded.
	Labels map[string]string `json:"labels,omitempty"`
	// Misspelled is a meta key that looks like one of ours, and is not.
	Misspelled string `json:"misspelled,omitempty"`
	// Shadowed is a key whose value at dispatch has no effect, because the task or its group sets another.
	Shadowed string `json:"shadowed,omitempty"`
	// Unread means that Nomad's listing did not have the task's definition.
	Unread bool `json:"unread,omitempty"`
}

// Clone returns a copy that shares nothing with the grant.
func (g Grant) Clone() Grant {
	g.Holdings = slices.Clone(g.Holdings)
	for i, holding := range g.Holdings {
		g.Holdings[i].Size, g.Holdings[i].Slice = copyOf(holding.Size), copyOf(holding.Slice)
	}
	g.Process, g.Nomad, g.Container = copyOf(g.Process), copyOf(g.Nomad), copyOf(g.Container)
	if g.Nomad != nil {
		g.Nomad.ShareIDs = slices.Clone(g.Nomad.ShareIDs)
		g.Nomad.Warnings = slices.Clone(g.Nomad.Warnings)
		g.Nomad.Meta.Labels = maps.Clone(g.Nomad.Meta.Labels)
	}
	if g.Container != nil {
		g.Container.Warnings = slices.Clone(g.Container.Warnings)
	}
	return g
}

func copyOf[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}

// Position returns where a device is among a grant's holdings, or -1.
func (g Grant) Position(uuid string) int {
	return slices.IndexFunc(g.Holdings, func(h Holding) bool { return h.UUID == uuid })
}

// OnStandby reports whether the grant's Nomad task has finished, and may yet run again.
func (g Grant) OnStandby() bool { return g.Nomad != nil && g.Nomad.Standby }

// HasStub reports whether the grant's tenant runs under the stub. Otherwise the hardware holds it to a fixed
// size, and there is nothing to resize, freeze or time-slice.
func (g Grant) HasStub() bool {
	return !slices.ContainsFunc(g.Holdings, func(h Holding) bool { return h.Size != nil })
}

// AppendOwners appends the processes that keep a local grant alive: the one that owns it, and its container
// once that has started. Nomad's grants have none.
func (g Grant) AppendOwners(to []process.Identity) []process.Identity {
	if g.Process == nil {
		return to
	}
	if g.Container != nil && g.Container.Init.PID != 0 {
		to = append(to, g.Container.Init)
	}
	return append(to, g.Process.Identity)
}

// Allowed returns the holding's memory limit and compute request.
func (h Holding) Allowed() device.Amount {
	return cmp.Or(h.Reduced, h.Amount)
}

// IsSwappable reports whether the holding is of a swap region.
func (h Holding) IsSwappable() bool { return h.Swap != Swap{} }

// GuaranteedBytes returns the part of the memory limit that needs no other tenant to be swapped out.
func (h Holding) GuaranteedBytes() uint64 {
	return uint64(float64(h.Allowed().MemoryBytes) / max(h.Swap.Factor, 1))
}

// Allow sets the memory limit and compute request, to no more than is reserved.
func (h *Holding) Allow(amount device.Amount) {
	h.Reduced = amount
	if amount == h.Amount {
		h.Reduced = device.Amount{}
	}
}

// SetComputeLimit sets the limit as a percentage of the device. Both 0 and 100 mean none.
func (h *Holding) SetComputeLimit(percent float64) {
	h.ComputeLimit = device.ComputeOf(percent) % device.WholeCompute
}

// ComputeLimitPercent returns the limit, or zero if there is none.
func (h Holding) ComputeLimitPercent() float64 {
	return device.Amount{Compute: h.ComputeLimit}.ComputePercent()
}

// ComputePercent returns the part of the device's compute that the tenant is guaranteed.
func (h Holding) ComputePercent() float64 {
	if h.Size != nil {
		return h.Size.ComputePercent()
	}
	return h.Allowed().ComputePercent()
}

// HasComputeLimit reports whether the stub throttles the tenant on this device.
func (h Holding) HasComputeLimit() bool {
	return h.ComputeLimit > 0 && h.ComputeLimit < device.WholeCompute
}

// AwaitsSlice reports whether the holding is of a slice that has not yet been made.
func (h Holding) AwaitsSlice() bool {
	return h.Size != nil && h.Size.Name != "" && h.Slice == nil
}
