package device

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// ParsePercent reads a part of a device's time, such as "25" or "12.5%".
func ParsePercent(text string) (float64, error) {
	percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")), 64)
	if err != nil || !(percent > 0 && percent <= 100) {
		return 0, fmt.Errorf("%.40q is not a percentage above 0 and at most 100", text)
	}
	return percent, nil
}

// ComputeOf returns a percentage in the unit of [Amount.Compute]. Only zero gives zero.
func ComputeOf(percent float64) uint64 {
	if percent <= 0 {
		return 0
	}
	return max(uint64(math.Round(percent*WholeCompute/100)), 1)
}

// ParseCompute reads a request for compute: a percentage, or an amount such as "100TFLOPS". The
// other of the two results is zero.
func ParseCompute(text string) (percent, tflops float64, err error) {
	amount, inTFLOPS := strings.CutSuffix(strings.ToLower(strings.TrimSpace(text)), "tflops")
	if !inTFLOPS {
		percent, err = ParsePercent(text)
		return percent, 0, err
	}
	tflops, err = strconv.ParseFloat(strings.TrimSpace(amount), 64)
	if err != nil || !(tflops > 0) || math.IsInf(tflops, 0) {
		return 0, 0, fmt.Errorf("%.40q is not a number of TFLOPS above 0", text)
	}
	return 0, tflops, nil
}
