package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/sizing"
)

// maxNames bounds each list of a selector.
const maxNames = 256

// Request is an [api.Request] that has been checked, and put in terms of devices.
type Request struct {
	// Either Shares or Size is set. Each is for every one of the devices.
	Shares int
	Size   sizing.Size
	// Devices is at least one.
	Devices             int
	ComputeLimitPercent float64
	// Swappable means that the request is for swap regions, and for no other part of a device.
	Swappable bool
	api.Selector
	// Reachable, if not empty, has the UUIDs of the only devices that the tenant can open.
	Reachable []string
	// Pinned means that Nomad has chosen the device, by share IDs that name it. A pool's IDs are only a count.
	Pinned bool
	// Peers are set only for a pool's shares. Siblings are those of the same pool.
	Peers api.Peers
}

// Validate checks what can be checked without knowing the host.
func Validate(r api.Request) error {
	kinds := 0
	for _, set := range []bool{len(r.ShareIDs) > 0, r.Shares != 0, r.MemoryBytes != 0} {
		if set {
			kinds++
		}
	}
	switch {
	case kinds != 1:
		return api.ErrInvalid.Errorf(
			"a request must specify exactly one of: a number of shares, an amount of memory, or Nomad share IDs")
	case r.Shares < 0 || r.Shares > device.MaxShares:
		return api.ErrInvalid.Errorf("the number of shares must be from 1 to %d", device.MaxShares)
	case r.Devices < 0 || r.Devices > grantdir.MaxDevices:
		return api.ErrInvalid.Errorf("the number of devices must be from 1 to %d", grantdir.MaxDevices)
	case r.Devices > 1 && len(r.ShareIDs) > 0:
		return api.ErrInvalid.Errorf("a request with Nomad share IDs cannot also set a number of devices")
	case max(len(r.Use), len(r.NoUse), strings.Count(r.Model, ",")+1) > maxNames:
		return api.ErrInvalid.Errorf("a list of devices or models may have at most %d names", maxNames)
	case len(slices.Compact(slices.Sorted(slices.Values(r.ShareIDs)))) != len(r.ShareIDs):
		return api.ErrInvalid.Errorf("the request contains a duplicate share ID")
	case (r.ComputePercent != 0 || r.ComputeTFLOPS != 0) && r.MemoryBytes == 0:
		return api.ErrInvalid.Errorf(
			"a compute request is only valid with a memory request; shares already include compute")
	}
	return validateCompute(r.ComputePercent, r.ComputeTFLOPS, r.ComputeLimitPercent)
}

func validateCompute(percent, tflops, limit float64) error {
	isPercentage := func(figure float64) bool { return figure >= 0 && figure <= 100 }
	switch {
	case percent != 0 && tflops != 0:
		return api.ErrInvalid.Errorf("request compute as a percentage or in TFLOPS, not both")
	case !isPercentage(percent) || !isPercentage(limit):
		return api.ErrInvalid.Errorf(
			"a compute request or limit is a percentage of one device, and must be from 0 to 100")
	case tflops < 0:
		return api.ErrInvalid.Errorf("TFLOPS cannot be negative")
	case limit != 0 && limit < percent:
		return api.ErrInvalid.Errorf("the compute limit of %g%% is below the compute request of %g%%; "+
			"raise the limit or lower the request", limit, percent)
	}
	return nil
}

// Resolve turns a request that [Validate] has passed into one for these devices.
func Resolve(r api.Request, offers []device.Offer) (Request, error) {
	size := sizing.Size{MemoryBytes: r.MemoryBytes, ComputePercent: r.ComputePercent, TFLOPS: r.ComputeTFLOPS}
	resolved := Request{
		Shares:              r.Shares,
		Size:                size,
		Devices:             max(r.Devices, 1),
		ComputeLimitPercent: r.ComputeLimitPercent,
		Selector:            r.Selector,
	}
	if len(r.ShareIDs) == 0 {
		resolved.Swappable = r.Swappable
		return resolved, nil
	}
	if regions := swapOffers(offers); slices.ContainsFunc(regions, hasShareID(r.ShareIDs[0])) {
		resolved.Swappable, offers = true, regions
	}
	resolved, err := resolved.withShareIDs(r.ShareIDs, offers)
	return resolved.withPeers(r.Peers, offers), err
}

func swapOffers(offers []device.Offer) (regions []device.Offer) {
	for _, offer := range offers {
		if offer.HasSwapRegion() {
			regions = append(regions, offer.SwapOffer())
		}
	}
	return regions
}

func hasShareID(id string) func(device.Offer) bool {
	return func(offer device.Offer) bool { return offer.HasShareIDs([]string{id}) }
}

// withShareIDs selects the devices behind Nomad's share IDs: one device, any of a pool, or in the whole layout
// one for each ID.
func (r Request) withShareIDs(ids []string, offers []device.Offer) (Request, error) {
	at := slices.IndexFunc(offers, hasShareID(ids[0]))
	if at < 0 {
		return r, unknownShare(ids[0])
	}
	first, unknown := offers[at], ids
	r.Selector = api.Selector{NoUse: r.NoUse}
	for _, offer := range offers {
		samePool := first.Pool != "" && offer.Pool == first.Pool
		if offer.UUID == first.UUID || samePool || first.Whole && slices.Contains(ids, offer.UUID) {
			r.Use, unknown = append(r.Use, offer.UUID), offer.OtherShareIDs(unknown)
		}
	}
	if len(unknown) > 0 {
		return r, unknownShare(unknown[0])
	}

	if first.Swappable && len(ids) > first.GrantableShares() {
		return r, api.ErrInvalid.Errorf("the device block asks for %d of %s, but a task can have at most %d "+
			"(max_shares), because all its memory must fit in one GPU's swap region of %s; lower the count",
			len(ids), first.Resource, first.GrantableShares(), bytesize.Format(first.SwapRegionBytes()))
	}
	if first.Pool == "" && !first.Whole {
		r.Shares, r.Pinned = len(ids), true
		return r, nil
	}
	r.Devices, r.Shares = first.Spread(len(ids))
	if r.Devices > grantdir.MaxDevices {
		return r, api.ErrInvalid.Errorf("the requested count spans %d devices, but one device block can span at most "+
			"%d; lower the count", r.Devices, grantdir.MaxDevices)
	}
	return r, nil
}

func unknownShare(id string) error {
	return api.ErrNotFound.Errorf("share %.40q does not exist on this host, because its devices or deviceSharing "+
		"rules changed after Nomad placed the task; reschedule the allocation", id)
}

// IsCertain reports whether Nomad's own count shows that the request fits. That of a pool does not say on which device
// the shares are free, and that of a swap region knows nothing of unswappable memory.
func (r Request) IsCertain() bool { return r.Pinned && !r.Swappable }

// String describes the request for people.
func (r Request) String() string {
	text := bytesize.Format(r.Size.MemoryBytes)
	if r.Shares > 0 {
		text = fmt.Sprintf("%d share(s)", r.Shares)
	}
	if r.Swappable {
		text += " of swappable memory"
	}
	if r.Size.ComputePercent > 0 {
		text += fmt.Sprintf(" with %g%% compute", r.Size.ComputePercent)
	}
	if r.Size.TFLOPS > 0 {
		text += fmt.Sprintf(" with %g TFLOPS (on a model in the GPU catalog)", r.Size.TFLOPS)
	}
	if r.Devices > 1 {
		text += fmt.Sprintf(" on each of %d devices", r.Devices)
	}
	return text
}
