package api

// RuntimeInfo describes a grant's partition of one hardware-sliced device, in the format of HAMi's annotation.
type RuntimeInfo struct {
	UUID string `json:"UUID"`
	// Template is empty for the whole device.
	Template  string `json:"temp,omitempty"`
	MemoryMiB uint64 `json:"memory"`
}
