package device

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// SwapRule sets part of each device aside as a swap region. It is the swap key of a [Rule].
type SwapRule struct {
	// Shares is how many of the device's shares the region takes.
	Shares uint64 `yaml:"shares"`
	// Factor is how many times over those are offered. It is at least 1, and may be a fraction.
	Factor float64 `yaml:"factor"`
	// Unswappable is [SwapRegion.UnswappableBytes], with a unit. The default is [DefaultUnswappableBytes].
	Unswappable string `yaml:"unswappable,omitempty"`
}

// Validate reports the errors that depend on neither the device nor the rest of the rule.
func (s SwapRule) Validate() error {
	switch {
	case s.Shares == 0:
		return errors.New("swap.shares must be above 0; set it to the number of each GPU's shares that are " +
			"for swappable tenants, as in swap: {shares: 50, factor: 2}")
	case s.Factor == 0:
		return errors.New("swap.factor is required, and must be at least 1; with 2, the swap shares are offered " +
			"twice over")
	case !(s.Factor >= 1):
		return fmt.Errorf("swap.factor is %g, but must be at least 1; with 2, the swap shares are offered twice over",
			s.Factor)
	case s.offered() > MaxShares:
		return fmt.Errorf("swap.shares %d with swap.factor %g would offer %.0f shares, but the maximum is %d",
			s.Shares, s.Factor, s.offered(), MaxShares)
	}
	_, err := s.unswappableBytes()
	return err
}

// offered rounds down. The allowance keeps an exact product, such as 100 × 1.15, from losing a share to a float's
// last digit.
func (s SwapRule) offered() float64 { return math.Floor(float64(s.Shares)*s.Factor + 1e-9) }

func (s SwapRule) unswappableBytes() (uint64, error) {
	if s.Unswappable == "" {
		return DefaultUnswappableBytes, nil
	}
	bytes, err := bytesize.Parse(s.Unswappable)
	if err != nil {
		return 0, fmt.Errorf("swap.unswappable: %w", err)
	}
	return bytes, nil
}

// validateSwap checks a rule's swap key, and that it agrees with the other keys.
func (r Rule) validateSwap() error {
	switch {
	case r.Swap == nil:
		return nil
	case r.isWhole():
		return errors.New(`layout "whole" does not divide a GPU, so it cannot have a swap region; remove one of them`)
	case r.Shares > 0 && r.Swap.Shares > r.Shares-r.Reserved:
		return fmt.Errorf("swap.shares is %d, but sharesPerGpu less reservedShares is only %d",
			r.Swap.Shares, r.Shares-r.Reserved)
	}
	return r.Swap.Validate()
}

// carve moves the region's shares out of a device's sharing.
func (s SwapRule) carve(d Device, sharing Sharing) (Sharing, error) {
	switch {
	case !d.HasStub():
		return Sharing{}, fmt.Errorf("swap applies only to GPUs, and the hardware partitions %s; "+
			"remove swap from its rule", d)
	case s.Shares > uint64(sharing.Shares):
		return Sharing{}, fmt.Errorf("swap.shares is %d, but %s has only %d shares that are not reserved",
			s.Shares, d, sharing.Shares)
	}
	unswappable, err := s.unswappableBytes()
	sharing.Shares -= int(s.Shares)
	sharing.Swap = SwapRegion{
		Resource: SwapResource(sharing.Resource), Shares: int(s.Shares), Offered: int(s.offered()),
		UnswappableBytes: unswappable,
	}
	return sharing, err
}

// SwapResource returns the name of the swappable shares that go with a resource: "nvidia/swap" for "nvidia/share",
// and "nvidia/gib-swap" for "nvidia/gib". Shares of different sizes so keep different names.
func SwapResource(resource string) string {
	if vendor, ok := strings.CutSuffix(resource, "/share"); ok {
		return vendor + "/swap"
	}
	return resource + "-swap"
}

// CheckSwapMemory returns an error if the host RAM for swapping could not hold all the swappable shares of some offers.
// It has to, so that every tenant can always be swapped out.
func (p Policy) CheckSwapMemory(offers []Offer) error {
	var shares, devices int
	var bytes uint64
	for _, offer := range offers {
		if offer.HasSwapRegion() {
			shares, devices = shares+offer.Swap.Offered, devices+1
			bytes += offer.SwapOffer().Capacity().MemoryBytes
		}
	}
	if p.SwapMemoryBytes == 0 || bytes <= p.SwapMemoryBytes {
		return nil
	}
	return fmt.Errorf("the rules offer %d swappable shares on %d device(s), which come to %s, but swapMemory is "+
		"only %s; raise it to at least %dMiB, or lower swap.shares or swap.factor",
		shares, devices, bytesize.Format(bytes), bytesize.Format(p.SwapMemoryBytes), (bytes+1<<20-1)>>20)
}
