package placement

// SwapRegions returns how much each device keeps for its swappable grants, by its UUID. That is its swap region, or
// more where a restart has left grants that the region is too small for. Where it has removed the region, they have
// what the guaranteed grants leave, so they go on swapping if they do not fit that.
func (h Host) SwapRegions() map[string]uint64 {
	regions := map[string]uint64{}
	for _, a := range h.Accounts() {
		if a.HasSwapRegion() {
			regions[a.UUID] = max(a.SwapRegionBytes(), a.Region.neededBytes())
		} else if left := a.WithoutRegion; left.Granted.MemoryBytes > 0 {
			guaranteed := a.Granted.MemoryBytes - left.Granted.MemoryBytes
			room := min(left.Granted.MemoryBytes, less(a.Capacity().MemoryBytes, guaranteed))
			regions[a.UUID] = max(room, left.neededBytes())
		}
	}
	return regions
}
