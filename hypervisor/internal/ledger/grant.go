package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// Grant is the record of one grant. Its JSON is the stored format, and records are never changed in
// place: a new one with the same ID replaces the old.
type Grant struct {
	ID string `json:"id"`
	// Secret makes the name of the grant's folder unguessable.
	Secret   string    `json:"secret"`
	Created  time.Time `json:"created"`
	Holdings []Holding `json:"holdings"`
	// QoS is zero if none was asked for.
	QoS device.QoS `json:"qos,omitempty"`
	// Frozen means that its launches are held back.
	Frozen bool `json:"frozen,omitempty"`
	// Either Process or Nomad is set.
	Process *Process `json:"process,omitempty"`
	Nomad   *Nomad   `json:"nomad,omitempty"`
	// Container is set if the tenant is one.
	Container *Container `json:"container,omitempty"`
}

// Holding is a grant's part of one device. It has all that is needed to make the grant's folder
// again after a reboot, before the driver is up.
type Holding struct {
	UUID      string `json:"uuid"`
	CardUUID  string `json:"card_uuid"`
	CardIndex int    `json:"card_index"`
	// Amount is what is set aside for the holding.
	device.Amount
	// Reduced is what the tenant may use, where a resize has made that less.
	Reduced device.Amount `json:"reduced,omitzero"`
	// ComputeLimit is in the unit of Compute. Zero means no cap.
	ComputeLimit uint64 `json:"compute_limit,omitempty"`
	// ContextBytes is the device's estimate for a context.
	ContextBytes uint64 `json:"context_bytes,omitempty"`
	// Whole means that the hardware keeps the tenant to the holding's memory, so the stub counts nothing.
	Whole bool `json:"whole,omitempty"`
	// Size is set on a sliced device. So is Slice, once it is made, unless the size is the whole device.
	Size  *device.Template `json:"size,omitempty"`
	Slice *device.Slice    `json:"slice,omitempty"`
	// AskedBytes is what was asked for of a sliced device, before it was rounded.
	AskedBytes uint64 `json:"asked_bytes,omitempty"`
}

// Allowed returns the holding's memory limit and compute request.
func (h Holding) Allowed() device.Amount {
	return cmp.Or(h.Reduced, h.Amount)
}

// Allow sets those, to no more than is set aside.
func (h *Holding) Allow(amount device.Amount) {
	if h.Reduced = amount; amount == h.Amount {
		h.Reduced = device.Amount{}
	}
}

// IsCapped reports whether the holding has a compute limit.
func (h Holding) IsCapped() bool {
	return h.ComputeLimit > 0 && h.ComputeLimit < device.WholeCompute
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

// Nomad is the owner of a grant that Nomad reserved.
type Nomad struct {
	// ShareIDs are sorted.
	ShareIDs []string `json:"share_ids"`
	// Task is zero until the grant has been matched with an allocation.
	Task nomadclient.Task `json:"task,omitzero"`
	// Meta is what the task asks for, and Warnings say what of that it has not got.
	Meta     nomadclient.Meta `json:"meta,omitzero"`
	Warnings []string         `json:"warnings,omitempty"`
}

// Position returns where a device is among a grant's holdings, or -1.
func (g Grant) Position(uuid string) int {
	return slices.IndexFunc(g.Holdings, func(h Holding) bool { return h.UUID == uuid })
}

// Granted sums grants by device UUID.
func Granted(grants []Grant) map[string]device.Amount {
	sums := map[string]device.Amount{}
	for _, grant := range grants {
		for _, holding := range grant.Holdings {
			sums[holding.UUID] = sums[holding.UUID].Plus(holding.Amount)
		}
	}
	return sums
}

// AppendKeepers appends the processes that keep a local grant: its owner, and its container once that
// has started. Nomad's grants have none.
func (g Grant) AppendKeepers(to []process.Identity) []process.Identity {
	if g.Process == nil {
		return to
	}
	if g.Container != nil && g.Container.Init.PID != 0 {
		to = append(to, g.Container.Init)
	}
	return append(to, g.Process.Identity)
}
