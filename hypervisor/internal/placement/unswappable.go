package placement

import (
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// keepUnswappable gives a swappable holding the unswappable memory that the rule has for its limit, unless it has more.
func keepUnswappable(holding *ledger.Holding, offer device.Offer) {
	kept := &holding.Swap.UnswappableBytes
	*kept = max(*kept, min(holding.MemoryBytes, offer.Swap.UnswappableBytes))
	holding.ContextBytes = min(offer.ContextBytes, *kept)
}

// ReserveUnswappable raises the unswappable memory of one holding of a copy of one of the host's grants, to no more
// than its limit. The error is [api.ErrNoRoom] if another grant could then no longer be swapped in.
func (h Host) ReserveUnswappable(grant *ledger.Grant, position int, bytes uint64) error {
	if position < 0 || position >= len(grant.Holdings) || !grant.Holdings[position].IsSwappable() {
		return api.ErrInvalid.Errorf("grant %s has no swappable device at position %d", grant.ID, position)
	}
	holding := &grant.Holdings[position]
	bytes = min(bytes, holding.Allowed().MemoryBytes)
	if bytes <= holding.Swap.UnswappableBytes {
		return nil
	}
	others, ok := h.regionWithout(grant.ID, holding.UUID)
	if !ok {
		return DeviceGone(holding.UUID, grant.ID)
	}
	if spare := others.spareBytes(); bytes > spare {
		return api.ErrNoRoom.Errorf("cannot keep %s of unswappable memory on %s, only %s: its swap region has %s, "+
			"the other tenants keep %s, and the largest needs %s more to be swapped in",
			bytesize.Format(bytes), others.Offer.Device, bytesize.Format(max(spare, holding.Swap.UnswappableBytes)),
			bytesize.Format(others.usableBytes()), bytesize.Format(others.UnswappableBytes),
			bytesize.Format(others.LargestSwappableBytes))
	}
	holding.Swap.UnswappableBytes = bytes
	return nil
}

// regionWithout returns the account of a device's swap region as it would be without one grant.
func (h Host) regionWithout(grantID, uuid string) (SwapAccount, bool) {
	h.Grants = slices.DeleteFunc(slices.Clone(h.Grants), func(g ledger.Grant) bool { return g.ID == grantID })
	for _, account := range h.Accounts() {
		if account.UUID == uuid {
			return account.Region, true
		}
	}
	return SwapAccount{}, false
}

// swappableCeiling returns the most that a swappable holding can be resized to, beside the others in its region.
func swappableCeiling(holding ledger.Holding, others SwapAccount) device.Amount {
	room := others.roomFor(max(holding.Swap.UnswappableBytes, others.Offer.Swap.UnswappableBytes))
	return device.Amount{
		MemoryBytes: max(room.MemoryBytes, holding.MemoryBytes), Compute: max(room.Compute, holding.Compute),
	}
}
