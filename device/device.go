// Package device describes accelerators, the rules that cut them into shares, and the edits that
// give a tenant access to them. It does no I/O: each vendor's library is wrapped in a sub-package.
package device

import (
	"errors"
	"fmt"
)

// Device is one GPU, MIG instance or NPU chip, as its vendor reports it.
type Device struct {
	UUID string `json:"uuid"`
	// Index is the card's number in the vendor's tools. A card's MIG instances all have its index.
	Index  int    `json:"index"`
	Vendor string `json:"vendor"`
	// Model is the name that the driver gives the card.
	Model string `json:"model"`
	// Type is a second name for the model, by which requests may select it too.
	Type string `json:"type,omitempty"`
	// Kind, such as "npu", starts the device's label. It is empty for a GPU.
	Kind string `json:"kind,omitempty"`
	// MemoryBytes is the usable memory: the total, less what the driver reserves.
	MemoryBytes uint64 `json:"memory_bytes"`
	// UnifiedMemory means that the memory is the host's RAM. Such a device is offered only in [LayoutWhole].
	UnifiedMemory bool `json:"unified_memory,omitempty"`
	// ContextBytes is about what a process costs before it has allocated anything.
	ContextBytes      uint64 `json:"-"`
	DriverVersion     string `json:"driver_version"`
	ComputeCapability string `json:"compute_capability,omitempty"`
	PCIBusID          string `json:"pci_bus_id,omitempty"`
	// NUMANode is nil where the host does not say.
	NUMANode *int `json:"numa_node,omitempty"`
	// Links are the cards that NVLink joins to this one.
	Links Links `json:"links,omitempty"`
	// Ratings are zero where the driver does not say.
	Ratings Ratings `json:"ratings,omitzero"`
	// MIG is nil for a whole card.
	MIG *MIG `json:"mig,omitempty"`
	// Slicing is nil for a device that the stub shares.
	Slicing *Slicing `json:"slicing,omitempty"`
	// Ring is nil where any of the host's devices work together.
	Ring *Ring `json:"ring,omitempty"`
}

// Ratings are the figures of a device that prorata only passes on. Of a MIG instance, all but the
// first are its card's.
type Ratings struct {
	// TotalMemoryBytes includes what the driver reserves.
	TotalMemoryBytes uint64 `json:"total_memory_bytes,omitempty"`
	BAR1Bytes        uint64 `json:"bar1_bytes,omitempty"`
	// The power, the clocks and the link are the most that the card may reach.
	PowerWatts     int  `json:"power_watts,omitempty"`
	CoreClockMHz   int  `json:"core_clock_mhz,omitempty"`
	MemoryClockMHz int  `json:"memory_clock_mhz,omitempty"`
	PCIeGeneration int  `json:"pcie_generation,omitempty"`
	PCIeLanes      int  `json:"pcie_lanes,omitempty"`
	Display        bool `json:"display,omitempty"`
	Persistent     bool `json:"persistent,omitempty"`
}

// MIG places a device within its card.
type MIG struct {
	CardUUID string `json:"card_uuid"`
	// SharesMemory is set for one of several compute instances, which draw on the same memory.
	SharesMemory bool `json:"-"`
	// InstanceID is the GPU instance id: the GI column of nvidia-smi.
	InstanceID int    `json:"instance_id"`
	Profile    string `json:"profile"`
	// Fraction is the part of the card's compute that the instance has.
	Fraction float64 `json:"fraction"`
}

// CardUUID returns the UUID of the physical card.
func (d Device) CardUUID() string {
	if d.MIG != nil {
		return d.MIG.CardUUID
	}
	return d.UUID
}

// IsWhole reports whether the hardware itself keeps a tenant to an amount of memory. The margin is
// for what is lost in cutting a device into shares.
func (d Device) IsWhole(memoryBytes uint64) bool {
	const margin = 1 << 20
	return memoryBytes+margin >= d.MemoryBytes && (d.MIG == nil || !d.MIG.SharesMemory)
}

// Label is the device's short name for people: "1", "npu1", or "1:9" for GPU instance 9 of card 1.
func (d Device) Label() string {
	if d.MIG != nil {
		return fmt.Sprintf("%d:%d", d.Index, d.MIG.InstanceID)
	}
	return fmt.Sprint(d.Kind, d.Index)
}

// String names the device in a message.
func (d Device) String() string {
	return fmt.Sprintf("device %s (%s)", d.Label(), d.Model)
}

// Reading is what a device is doing now. A figure that the device cannot give is nil.
type Reading struct {
	MemoryUsedBytes    uint64 `json:"memory_used_bytes"`
	UtilizationPercent *int   `json:"utilization_percent,omitempty"`
	EncoderPercent     *int   `json:"encoder_percent,omitempty"`
	TemperatureCelsius *int   `json:"temperature_celsius,omitempty"`
	PowerWatts         *int   `json:"power_watts,omitempty"`
	// Details are read only in [LayoutWhole].
	Details *Details `json:"details,omitempty"`
}

// Process is what a driver says of one process on a device.
type Process struct {
	// PID is the driver's number for it, which some drivers take from the process's own namespace.
	PID int
	// MemoryBytes is zero where the driver does not say.
	MemoryBytes uint64
}

// ErrNoDriver means that a vendor's driver is not installed or not loaded.
var ErrNoDriver = errors.New("no driver")

// Vendor is the boundary to one vendor's library. Its methods may be called concurrently, and any
// of them may hang, as drivers do.
type Vendor interface {
	// Name is the vendor in lower case, such as "nvidia".
	Name() string
	// Discover lists the devices. With an error it still returns those that it could read.
	Discover() ([]Device, error)
	// Probe reads a device. An error means that the device is unhealthy, and says why.
	Probe(Device) (Reading, error)
	// Prepare returns what a tenant needs of the vendor's driver to use a device. With an error it
	// still returns what a tenant that shares the host's files needs.
	Prepare(Device) (Edits, error)
	// Processes lists the processes that have memory on a device.
	Processes(Device) ([]Process, error)
	// IsDriverFile reports whether a process that has mapped a file may be using a device.
	IsDriverFile(path string) bool
}

// Heir is a [Vendor] that can replace one of its kind which has older settings.
type Heir interface {
	// Inherit shares the driver that the other has open. It comes before any other call, and leaves
	// the other working. The error says which setting cannot change while the driver is open.
	Inherit(Vendor) error
}
