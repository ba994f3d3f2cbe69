package api

// RuntimeInfo is what a grant has of one sliced device, in the form of HAMi's annotation.
type RuntimeInfo struct {
	UUID string `json:"UUID"`
	// Template is empty for the whole device.
	Template  string `json:"temp,omitempty"`
	MemoryMiB uint64 `json:"memory"`
}
