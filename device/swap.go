package device

// DefaultUnswappableBytes is how much of a swap region each swappable grant keeps for the memory that cannot be swapped
// out, unless its rule says otherwise. It covers one process's CUDA context, modules and small allocations.
const DefaultUnswappableBytes = 1280 << 20

// SwapRegion is the part of a device that swappable tenants share. Their limits may add up to more than it has,
// because the memory of those that are idle moves to host RAM. It is zero for a device that has none.
type SwapRegion struct {
	// Resource is the "vendor/type" that jobs ask for.
	Resource string `json:"resource"`
	// Shares is how many of the device's shares the region takes. They are not among [Sharing.Shares].
	Shares int `json:"shares"`
	// Offered is how many swappable shares can be granted. Each has the memory of an ordinary share.
	Offered int `json:"offered"`
	// UnswappableBytes is what each grant keeps of the region, at first, for memory that cannot be swapped out.
	UnswappableBytes uint64 `json:"unswappable_bytes"`
}

// SwapRegionBytes returns the size of the device's swap region.
func (s Sharing) SwapRegionBytes() uint64 {
	return uint64(s.Swap.Shares) * s.ShareBytes
}
