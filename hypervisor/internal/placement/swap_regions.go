package placement

// SwapRegions returns how much each device keeps for its swappable grants, by its UUID. That is its swap region, or
// more where a restart has left grants that the region is too small for, or has removed it.
func (h Host) SwapRegions() map[string]uint64 {
	regions := map[string]uint64{}
	for _, a := range h.Accounts() {
		if a.HasSwapRegion() {
			regions[a.UUID] = max(a.SwapRegionBytes(), a.Region.neededBytes())
			continue
		}
		for _, grant := range h.Grants {
			if at := grant.Position(a.UUID); at >= 0 && grant.Swappable {
				regions[a.UUID] += grant.Holdings[at].MemoryBytes
			}
		}
	}
	return regions
}
