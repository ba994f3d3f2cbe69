package cluster

import "github.com/prorata-gpu/prorata/device"

// Card is a model of device together with the way in which it is divided into shares.
type Card struct {
	Model string
	// Shares is how many can be granted, and ShareMiB is the memory of each.
	Shares, ShareMiB int
	// TotalShares also counts the reserved shares. It is zero if the node's plugin is too old to publish it.
	TotalShares int
	TFLOPS      float64
	// Counts, unless empty, lists the only counts that a hardware-partitioned device grants. CountsMiB lists the
	// memory of each.
	Counts, CountsMiB string
	// CountsCompute lists the compute of each count, in millionths. It is empty if the plugin is too old to publish it.
	CountsCompute string

	// Swappable means that the shares are those of a swap region. The rest of the device is another card.
	Swappable bool
	// GuaranteedShares and SwapShares are how many of the device's shares are outside its swap region, and in it. Both
	// are zero if it has none.
	GuaranteedShares, SwapShares int
}

// MaxShares returns the most shares that one block can have of one device.
func (c Card) MaxShares() int {
	if c.Swappable {
		return c.SwapShares
	}
	return c.Shares
}

// Shared reports whether the device is prorata's.
func (c Card) Shared() bool { return c.Shares > 0 && c.ShareMiB > 0 }

// Offer rebuilds the hypervisor's description of the device, as far as sizing needs it. Where an older plugin leaves
// attributes out, it assumes that no shares are reserved and that a template's compute is in proportion to its shares.
func (c Card) Offer() device.Offer {
	offer := device.Offer{
		Device: device.Device{Model: c.Model},
		Sharing: device.Sharing{
			Shares:         c.Shares,
			ReservedShares: max(c.TotalShares-c.Shares, 0),
			ShareBytes:     uint64(c.ShareMiB) << 20,
		},
		TFLOPS: c.TFLOPS,
	}
	if c.SwapShares > 0 {
		offer.Shares, offer.Swap = c.GuaranteedShares, device.SwapRegion{Shares: c.SwapShares, Offered: c.Shares}
		offer.ReservedShares = max(c.TotalShares-c.GuaranteedShares-c.SwapShares, 0)
	}
	offer.MemoryBytes = uint64(offer.TotalShares()) * offer.ShareBytes

	// The plugin lists the whole device as the last size, but a Slicing has it apart from the templates.
	if sizes := c.sizes(); len(sizes) > 0 {
		templates, whole := sizes[:len(sizes)-1], sizes[len(sizes)-1]
		offer.MemoryBytes = whole.MemoryBytes
		offer.Slicing = &device.Slicing{Shares: whole.Shares, Templates: templates, NominalBytes: whole.MemoryBytes}
	}
	return offer.OfferFor(c.Swappable)
}

func (c Card) sizes() (sizes []device.Template) {
	counts := Numbers(c.Counts)
	memory := Numbers(c.CountsMiB)
	compute := Numbers(c.CountsCompute)
	for i, count := range counts {
		size := device.Template{Shares: count}
		if i < len(memory) {
			size.MemoryBytes = uint64(memory[i]) << 20
		}
		if i < len(compute) {
			size.Compute = uint64(compute[i])
		} else {
			size.Compute = device.ComputeOf(100 * float64(count) / float64(max(c.Shares, 1)))
		}
		sizes = append(sizes, size)
	}
	return sizes
}
