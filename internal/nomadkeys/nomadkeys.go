// Package nomadkeys has the names under which the device plugin publishes data through Nomad, and the operator reads
// it back. Jobs and older operators depend on these spellings, so a name may be added but never changed.
package nomadkeys

// The attributes of a device group. docs/reference/nomad.md describes each of them.
const (
	Index             = "index"
	UUID              = "uuid"
	Model             = "model"
	Type              = "type"
	Layout            = "layout"
	Memory            = "memory"
	ShareMemory       = "share_memory"
	Shares            = "shares"
	OfferedShares     = "offered_shares"
	Devices           = "devices"
	TFLOPS            = "tflops"
	Healthy           = "healthy"
	Cordoned          = "cordoned"
	MIG               = "mig"
	MIGProfile        = "mig_profile"
	DriverVersion     = "driver_version"
	ComputeCapability = "compute_capability"
	PCIBusID          = "pci_bus_id"
	NUMANode          = "numa_node"
	Links             = "links"
	Ring              = "ring"
	ShareCounts       = "share_counts"
	ShareCountsMemory = "share_counts_memory"

	// The first release of the plugin publishes neither of these, so a reader must allow for their absence.

	TotalShares        = "total_shares"
	ShareCountsCompute = "share_counts_compute"

	// Only a group of swappable shares has these.

	MaxShares         = "max_shares"
	GuaranteedShares  = "guaranteed_shares"
	SwapFactor        = "swap_factor"
	UnswappableMemory = "unswappable_memory"

	// SwapShares is on the guaranteed shares of a device that has a swap region.
	SwapShares = "swap_shares"
)

// The device stats that the operator reads for the cluster's page.
const (
	StatMemoryUsed  = "Memory used"
	StatComputeUsed = "Compute used"
	StatUtilization = "Utilization"
	StatDevices     = "Devices"
	StatRefusals    = "Allocations refused"
	StatModel       = "Model"
	StatProblem     = "Problem"
	StatPhase       = "Phase"
	StatTemperature = "Temperature"
	StatWarning     = "Warning"
	StatPower       = "Power"

	// StatSummary is a grant's summary, as JSON. The first release of the plugin does not publish it.
	StatSummary = "Summary"
	// StatCapacity is a device's free and stranded shares, as JSON. The first release does not publish it either.
	StatCapacity = "Capacity"
	// EndedEntry is the entry of a group's stats that has the summary of each ended grant, under the grant's ID.
	EndedEntry = "ended"
)

// The health descriptions of an instance that do not mean that its device has failed.
const (
	// ProblemWithheld marks a share whose capacity a tenant outside Nomad holds.
	ProblemWithheld = "in use outside Nomad"
	// ProblemRegionFull marks a swappable share that cannot be granted beside the tenants of its swap region.
	ProblemRegionFull = "the swap region is full"
	// ProblemUnreachable begins the description of every instance while the plugin cannot reach the hypervisor.
	ProblemUnreachable = "the prorata hypervisor "
)

// Target returns an attribute as the left side of a device constraint.
func Target(attribute string) string { return "${device.attr." + attribute + "}" }
