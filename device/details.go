package device

// Details are the values of a [Reading] that only the stats of [LayoutWhole] show. A value that the device does not
// report is nil.
type Details struct {
	// MemoryReservedBytes is what the driver keeps for itself.
	MemoryReservedBytes      uint64  `json:"memory_reserved_bytes"`
	BAR1UsedBytes            *uint64 `json:"bar1_used_bytes,omitempty"`
	MemoryUtilizationPercent *int    `json:"memory_utilization_percent,omitempty"`
	DecoderPercent           *int    `json:"decoder_percent,omitempty"`
	// The ECC counters are of corrected errors since the driver was loaded.
	ECCErrorsL1     *int `json:"ecc_errors_l1,omitempty"`
	ECCErrorsL2     *int `json:"ecc_errors_l2,omitempty"`
	ECCErrorsMemory *int `json:"ecc_errors_memory,omitempty"`
}

// Detailer is a [Vendor] that can read [Details]. They take several more calls to the driver, so
// Probe leaves them out.
type Detailer interface {
	// Details returns nil if the device cannot be read.
	Details(Device) *Details
}
