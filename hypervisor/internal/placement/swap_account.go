package placement

import (
	"fmt"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// SwapAccount is what is taken of one device's swap region. Two rules bound it:
//
//   - The grants add up to no more than is on offer. Host RAM holds all of that, so every tenant can be swapped out.
//   - Any grant's limit, plus the unswappable memory of all the others, fits the region. So every tenant can be
//     swapped in.
type SwapAccount struct {
	// Offer is the device's [device.Offer.SwapOffer].
	Offer device.Offer
	// Granted is the sum of the grants' memory limits and compute requests.
	Granted device.Amount
	// UnswappableBytes is the sum of what the grants keep on the device.
	UnswappableBytes uint64
	// LargestSwappableBytes is the most that any one grant may have to swap in: its limit, less its unswappable memory.
	LargestSwappableBytes uint64
	// IntrudingBytes of the region are held by others than its tenants, because the rest of the device is full.
	IntrudingBytes uint64
}

func (s *SwapAccount) add(holding ledger.Holding) {
	s.Granted = s.Granted.Plus(holding.Amount)
	s.UnswappableBytes += holding.Swap.UnswappableBytes
	s.LargestSwappableBytes = max(s.LargestSwappableBytes, less(holding.MemoryBytes, holding.Swap.UnswappableBytes))
}

// neededBytes returns the smallest region in which every grant can be swapped in.
func (s SwapAccount) neededBytes() uint64 { return s.UnswappableBytes + s.LargestSwappableBytes }

func (s SwapAccount) usableBytes() uint64 { return less(s.Offer.SwapRegionBytes(), s.IntrudingBytes) }

// spareBytes returns how much more unswappable memory the grants leave room for.
func (s SwapAccount) spareBytes() uint64 { return less(s.usableBytes(), s.neededBytes()) }

// ungranted returns what is on offer and not granted.
func (s SwapAccount) ungranted() device.Amount { return s.Offer.Capacity().Minus(s.Granted) }

// roomFor returns the largest grant that can be added, if it keeps up to so many bytes on the device.
func (s SwapAccount) roomFor(unswappableBytes uint64) device.Amount {
	limit := less(s.usableBytes(), s.UnswappableBytes)
	if spare := s.spareBytes(); spare < unswappableBytes {
		limit = spare // a grant keeps no more than its limit, so a small one still fits
	}
	room := s.ungranted()
	room.MemoryBytes = min(room.MemoryBytes, limit)
	return room
}

// Free returns the most that one more grant can have.
func (s SwapAccount) Free() device.Amount { return s.roomFor(s.Offer.Swap.UnswappableBytes) }

// MaxShares returns the most shares that one more grant can have.
func (s SwapAccount) MaxShares() int { return s.Offer.SharesIn(s.Free()) }

// FreeShares returns how many more shares can be granted in all, to grants of the size that gets the most out of the
// region. Each further grant's unswappable memory lowers the size that all of them can have.
func (s SwapAccount) FreeShares() int {
	ungranted, each := s.Offer.SharesIn(s.ungranted()), s.Offer.Swap.UnswappableBytes
	most := s.MaxShares()
	for grants := uint64(2); most < ungranted && grants <= uint64(ungranted); grants++ {
		if each > s.spareBytes()/grants {
			break
		}
		limit := s.usableBytes() - s.UnswappableBytes - (grants-1)*each
		most = max(most, int(grants*(limit/s.Offer.ShareBytes)))
	}
	return min(most, ungranted)
}

// checkOvercommitted says how the grants break the rules, as they may if they were made under other settings.
func (s SwapAccount) checkOvercommitted() error {
	switch region := s.Offer.SwapRegionBytes(); {
	case !s.Offer.Capacity().Holds(s.Granted):
		return fmt.Errorf("the swap region of %s would offer %s, but %s are already granted",
			s.Offer.Device, describeAmount(s.Offer.Capacity()), describeAmount(s.Granted))
	case s.neededBytes() > region:
		return fmt.Errorf("the swap region of %s would have %s, but needs %s to swap in its largest grant beside "+
			"the others' unswappable memory", s.Offer.Device, bytesize.Format(region), bytesize.Format(s.neededBytes()))
	}
	return nil
}

// describeLimit says what keeps one more grant below the shares that are not granted.
func (s SwapAccount) describeLimit() string {
	most := bytesize.Format(s.Free().MemoryBytes)
	if shares := s.MaxShares(); shares > 0 {
		most = fmt.Sprintf("%d shares (%s)", shares, most)
	}
	causes := []string{"its swap region has " + bytesize.Format(s.Offer.SwapRegionBytes())}
	addCause := func(format string, bytes uint64) {
		if bytes > 0 {
			causes = append(causes, fmt.Sprintf(format, bytesize.Format(bytes)))
		}
	}
	addCause("other processes use %s of it", s.IntrudingBytes)
	addCause("its tenants keep %s of unswappable memory", s.UnswappableBytes)
	if each := s.Offer.Swap.UnswappableBytes; s.LargestSwappableBytes > 0 && s.spareBytes() < each {
		addCause("the largest needs %s more to be swapped in", s.LargestSwappableBytes)
		addCause("a new one would keep up to %s", each)
	}
	if last := len(causes) - 1; last > 0 {
		causes[last] = "and " + causes[last]
	}
	return fmt.Sprintf("one more grant can have at most %s, because %s", most, strings.Join(causes, ", "))
}

// less subtracts, and saturates at zero.
func less(a, b uint64) uint64 { return a - min(a, b) }
