// Package sizing turns a size in memory and compute into shares of a device. The hypervisor and the operator
// both use it, so a count that the operator writes into a job gives at least the size that the job asked for.
package sizing

import (
	"fmt"
	"math"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// Size is the least that a tenant asks of one device. At most one of ComputePercent and TFLOPS is set.
type Size struct {
	MemoryBytes    uint64
	ComputePercent float64
	TFLOPS         float64
}

// String describes the size for people.
func (s Size) String() string {
	var parts []string
	if s.MemoryBytes > 0 {
		parts = append(parts, bytesize.Format(s.MemoryBytes))
	}
	if s.ComputePercent > 0 {
		parts = append(parts, fmt.Sprint(s.ComputePercent, "% compute"))
	}
	if s.TFLOPS > 0 {
		parts = append(parts, fmt.Sprint(s.TFLOPS, " TFLOPS"))
	}
	return strings.Join(parts, " and ")
}

// Fit is what a size comes to on one device. It may be more than the device has.
type Fit struct {
	// Shares is the fewest shares that hold the size.
	Shares int
	// Amount is what an exact grant of the size takes from the device's capacity.
	Amount device.Amount
	// Template is set on a device that the hardware partitions.
	Template *device.Template
}

// On returns what the size comes to on a shared device. Where it names no compute, the amount has compute in
// proportion to its memory.
func (s Size) On(offer device.Offer) (Fit, error) {
	percent, err := s.Percent(offer)
	if err != nil {
		return Fit{}, err
	}
	least := device.Amount{MemoryBytes: s.MemoryBytes, Compute: device.ComputeOf(percent)}
	if offer.Slicing != nil {
		template, err := offer.SizeFor(least)
		if err != nil {
			return Fit{}, err
		}
		return Fit{Shares: template.Shares, Amount: offer.Cost(template), Template: &template}, nil
	}

	// Reserved shares count: a share is that much smaller a part of the device.
	total := offer.SharesPerDevice()
	// The allowance keeps an exact part of a device from being rounded up for a float's last digit.
	byCompute := math.Ceil(percent*total/100 - 1e-9)
	byMemory := math.Ceil(float64(s.MemoryBytes) / float64(max(offer.ShareBytes, 1)))
	fit := Fit{Shares: int(min(max(byCompute, byMemory), math.MaxInt32)), Amount: least}
	if percent == 0 {
		fit.Amount = offer.Proportional(s.MemoryBytes)
	}
	return fit, nil
}

// IsMetBy reports whether a count of a device's shares gives at least the size.
func (s Size) IsMetBy(offer device.Offer, shares int) bool {
	// The operator sees a device's TFLOPS to the nearest tenth, and the count that it chooses must be enough.
	offer.TFLOPS = max(offer.TFLOPS, math.Round(offer.TFLOPS*10)/10)
	fit, err := s.On(offer)
	if err != nil || offer.Slicing == nil {
		return err == nil && fit.Shares <= shares
	}
	// A template with more shares need not have more of both memory and compute.
	granted, err := offer.SizeOf(shares)
	percent, _ := s.Percent(offer) // On has checked it
	least := device.Amount{MemoryBytes: s.MemoryBytes, Compute: device.ComputeOf(percent)}
	return err == nil && (granted == *fit.Template || granted.Holds(least))
}

// Percent returns the size's compute as a percentage of a device. Any figure over 100 means too much.
func (s Size) Percent(offer device.Offer) (float64, error) {
	switch {
	case s.TFLOPS == 0:
		return s.ComputePercent, nil
	case offer.TFLOPS == 0:
		return 0, fmt.Errorf("the GPU catalogue has no TFLOPS figure for %s; "+
			"request compute as a percentage, or add the model to gpuInfoConfig", offer.Model)
	}
	return min(100*s.TFLOPS/offer.TFLOPS, 200), nil
}
