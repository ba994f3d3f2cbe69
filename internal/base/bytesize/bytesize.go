// Package bytesize reads and writes amounts of memory as people spell them.
package bytesize

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

const (
	// maxBytes is far more than any device has, and small enough that sums of sizes cannot overflow.
	maxBytes = 1 << 50
	// A bare number this large cannot mean MiB, so it means bytes.
	minBareBytes = 1 << 24
)

// sizePattern is compiled on first use, because the wrapper and the hook import this package, and their start-up time
// delays every container.
var sizePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\d+\.?\d*|\.\d+)[\s\p{Zs}]*([A-Za-z]*)$`)
})

// Parse reads a size such as 4GiB, 4Gi, 4g, 4096MiB or 1.5GiB. Units are powers of 1024 in any
// letter case. It refuses 4GB and 4096, which mean different things to different tools.
func Parse(text string) (uint64, error) {
	text = strings.TrimSpace(text)
	if len(text) > 40 {
		return 0, fmt.Errorf("%.40q... is too long for a size; write a number and a unit, such as 4GiB or 512MiB", text)
	}
	match := sizePattern().FindStringSubmatch(text)
	switch {
	case strings.Contains(text, ","):
		return 0, fmt.Errorf("%q is ambiguous: a comma may mark thousands or decimals; write 1500MiB or 1.5GiB", text)
	case strings.HasPrefix(text, "-"):
		return 0, fmt.Errorf("%q is negative; write a size such as 4GiB or 512MiB", text)
	case match == nil:
		return 0, fmt.Errorf("%q is not a size; write a number and a unit, such as 4GiB or 512MiB", text)
	}

	digits := match[1]
	unit := strings.ToLower(match[2])
	size, _ := new(big.Rat).SetString(digits)
	if unit == "" && size.Cmp(big.NewRat(minBareBytes, 1)) < 0 && size.Sign() > 0 {
		return 0, fmt.Errorf("%q is ambiguous without a unit; write %sMiB or %sGiB", text, digits, digits)
	}
	if unit != "" && unit != "b" {
		power := strings.IndexByte("kmgt", unit[0]) + 1
		suffix := unit[1:]
		if power > 0 && suffix == "b" {
			return 0, fmt.Errorf("%q is ambiguous: it may be in powers of 1000 or of 1024; write %s%siB",
				text, digits, strings.ToUpper(unit[:1]))
		}
		if power == 0 || (suffix != "" && suffix != "i" && suffix != "ib") {
			return 0, fmt.Errorf("%q has an unknown unit; use B, KiB, MiB, GiB or TiB", text)
		}
		size.Mul(size, big.NewRat(1<<(10*power), 1))
	}

	switch {
	case size.Cmp(big.NewRat(1, 1)) < 0:
		return 0, fmt.Errorf("%q is less than one byte", text)
	case size.Cmp(big.NewRat(maxBytes, 1)) > 0:
		return 0, fmt.Errorf("%q is more than any device has", text)
	}
	return new(big.Int).Quo(size.Num(), size.Denom()).Uint64(), nil
}

// Format writes a size with at most two decimals. It rounds down, so that a size shown as free can be requested.
func Format(bytes uint64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	power := 0
	for bytes>>(10*power) >= 1024 {
		power++
	}
	hundredths := uint64(float64(bytes) / float64(uint64(1)<<(10*power)) * 100)
	return strconv.FormatFloat(float64(hundredths)/100, 'f', -1, 64) + " " + units[power]
}
