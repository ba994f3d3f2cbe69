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

// HasSwapRegion reports whether part of the device is set aside for swappable tenants.
func (s Sharing) HasSwapRegion() bool { return s.Swap.Shares > 0 }

// Factor returns how many times over the region is on offer. It is 1 where there is none.
func (r SwapRegion) Factor() float64 {
	if r.Shares == 0 {
		return 1
	}
	return float64(r.Offered) / float64(r.Shares)
}

// SwapOffer returns the device's swap region as an offer of its own, with its own resource name and share IDs. Its
// Shares are the swappable ones, each with a share's memory and 1/factor of a share's compute. It has no shares if
// there is no region.
func (o Offer) SwapOffer() Offer {
	switch {
	case o.Swappable:
	case !o.HasSwapRegion():
		o.Sharing = Sharing{}
	default:
		o.Sharing = Sharing{
			Resource: o.Swap.Resource, Shares: o.Swap.Offered, ReservedShares: o.ReservedShares,
			ShareBytes: o.ShareBytes, Pool: swapPoolName(o.Sharing), Swap: o.Swap, Swappable: true,
			GuaranteedShares: o.Shares,
		}
	}
	return o
}

// OfferFor returns the [Offer.SwapOffer] for a swappable tenant, and the offer itself for any other.
func (o Offer) OfferFor(swappable bool) Offer {
	if swappable {
		return o.SwapOffer()
	}
	return o
}
