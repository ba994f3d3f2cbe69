package api

// SwapDevice returns the device as swappable requests see it: its offer is the [device.Offer.SwapOffer], and the free
// shares and Nomad's IDs are those of the swap region. It has no shares if there is no region.
func (d Device) SwapDevice() Device {
	region := Device{Offer: d.SwapOffer(), Reading: d.Reading, SwapUse: d.SwapUse}
	if use := d.SwapUse; use != nil {
		region.FreeShares, region.NomadShareIDs = use.FreeShares, use.NomadShareIDs
		free := region.Amount(use.FreeShares)
		region.FreeMemoryBytes, region.FreeComputePercent = free.MemoryBytes, free.ComputePercent()
	}
	return region
}
