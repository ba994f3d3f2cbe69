package device

import (
	"crypto/sha256"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// WholeCompute is all of a device's time, in the unit of [Amount.Compute].
const WholeCompute = 1_000_000

// Amount is a part of one device.
type Amount struct {
	MemoryBytes uint64 `json:"memory_bytes"`
	// Compute is in millionths of the device's time, so that sums are exact.
	Compute uint64 `json:"compute_ppm"`
}

// Plus returns the sum of two amounts.
func (a Amount) Plus(b Amount) Amount {
	return Amount{a.MemoryBytes + b.MemoryBytes, a.Compute + b.Compute}
}

// Minus returns a less b. Each field saturates at zero.
func (a Amount) Minus(b Amount) Amount {
	return Amount{a.MemoryBytes - min(a.MemoryBytes, b.MemoryBytes), a.Compute - min(a.Compute, b.Compute)}
}

// Holds reports whether b fits in a.
func (a Amount) Holds(b Amount) bool {
	return b.MemoryBytes <= a.MemoryBytes && b.Compute <= a.Compute
}

// ComputePercent returns the compute as a percentage of the device.
func (a Amount) ComputePercent() float64 {
	return float64(a.Compute) * 100 / WholeCompute
}

// Sharing is how a device is divided into shares. It is zero for a device that is not shared.
type Sharing struct {
	// Resource is the "vendor/type" that jobs ask for.
	Resource string `json:"resource,omitempty"`
	// Shares is how many can be granted. It counts neither ReservedShares nor those of the swap region.
	Shares         int    `json:"shares"`
	ReservedShares int    `json:"reserved_shares,omitempty"`
	ShareBytes     uint64 `json:"share_bytes"`
	// Pool names the group of identical devices that Nomad sees as one. It is empty in [LayoutDevice].
	Pool string `json:"pool,omitempty"`
	// Whole means [LayoutWhole]: the device is one share, and that share's ID is its UUID.
	Whole bool `json:"whole,omitempty"`
	// Swap is set if the rule sets part of the device aside for swappable tenants.
	Swap SwapRegion `json:"swap,omitzero"`
	// Swappable is set only in an [Offer.SwapOffer], whose Shares are those that the swap region offers.
	// GuaranteedShares then has the Shares of the device's own offer.
	Swappable        bool `json:"-"`
	GuaranteedShares int  `json:"-"`
}

// IsShared reports whether the device offers shares of either kind.
func (s Sharing) IsShared() bool { return s.Shares > 0 || s.HasSwapRegion() }

// TotalShares returns how many shares the device is divided into, with the reserved ones and the swap region's.
func (s Sharing) TotalShares() int {
	if s.Swappable {
		return s.GuaranteedShares + s.ReservedShares + s.Swap.Shares
	}
	return s.Shares + s.ReservedShares + s.Swap.Shares
}

// GrantableShares returns the most shares that one grant can have of the device.
func (s Sharing) GrantableShares() int {
	if s.Swappable {
		return s.Swap.Shares
	}
	return s.Shares
}

// shareCompute returns a share's part of the device's time, as a fraction.
func (s Sharing) shareCompute() (numerator, denominator uint64) {
	if s.Swappable {
		return uint64(s.Swap.Shares), uint64(s.TotalShares()) * uint64(s.Swap.Offered)
	}
	return 1, uint64(s.TotalShares())
}

// SharesPerDevice returns how many shares have as much compute as the whole device.
func (s Sharing) SharesPerDevice() float64 {
	numerator, denominator := s.shareCompute()
	return float64(denominator) / float64(numerator)
}

// Offer is a device as a host offers it to tenants.
type Offer struct {
	Device
	Sharing
	// TFLOPS and CostPerHour are zero where the GPU catalog does not have them.
	TFLOPS      float64 `json:"tflops,omitempty"`
	CostPerHour float64 `json:"cost_per_hour,omitempty"`
	Healthy     bool    `json:"healthy"`
	// Problem says why the device is not healthy.
	Problem string `json:"problem,omitempty"`
	// Fix is the end of Problem that says what to do, if the cause is a [Fault].
	Fix string `json:"fix,omitempty"`
	// Maintenance says that the hypervisor has closed the device, which is then also cordoned. Its health is as it
	// was at that time.
	Maintenance bool `json:"maintenance,omitempty"`
	// Cordoned says that an administrator has closed the device to new grants.
	Cordoned     bool   `json:"cordoned,omitempty"`
	CordonReason string `json:"cordon_reason,omitempty"`
	// StaysCordoned says that a device in maintenance mode also has an administrator's cordon, which outlasts the mode.
	StaysCordoned       bool   `json:"stays_cordoned,omitempty"`
	StaysCordonedReason string `json:"stays_cordoned_reason,omitempty"`
}

// IsOpen reports whether the device is schedulable: healthy and not cordoned.
func (o Offer) IsOpen() bool {
	return o.Healthy && !o.Cordoned
}

// CordonNotice returns the message that describes a cordoned device.
func (o Offer) CordonNotice() string {
	if o.CordonReason == "" {
		return "cordoned"
	}
	return "cordoned: " + o.CordonReason
}

// Amount returns the memory and compute of n shares. It rounds down, so all the shares together always fit.
func (o Offer) Amount(n int) Amount {
	numerator, denominator := o.shareCompute()
	if n <= 0 || denominator == 0 {
		return Amount{}
	}
	return Amount{uint64(n) * o.ShareBytes, uint64(n) * WholeCompute * numerator / denominator}
}

// Capacity returns all that can be granted. A swap region is left out, since it is an offer of its own.
func (o Offer) Capacity() Amount {
	if o.Shares == 0 || o.Swappable {
		return o.Amount(o.Shares)
	}
	return Amount{o.MemoryBytes, WholeCompute}.Minus(o.Amount(o.ReservedShares + o.Swap.Shares))
}

// SharesIn returns the most shares that fit in an amount.
func (o Offer) SharesIn(a Amount) int {
	if o.Shares == 0 {
		return 0
	}
	numerator, denominator := o.shareCompute()
	byCompute := ((a.Compute+1)*denominator - 1) / (WholeCompute * numerator) // this inverts the rounding in Amount
	return int(min(a.MemoryBytes/o.ShareBytes, byCompute, uint64(o.Shares)))
}

// Worth returns the size of an amount in shares, by its dominant resource: memory or compute, whichever is larger.
func (o Offer) Worth(a Amount) float64 {
	shares := o.SharesPerDevice()
	byMemory := float64(a.MemoryBytes) / float64(max(o.ShareBytes, 1))
	byCompute := float64(a.Compute) * shares / WholeCompute
	return min(max(byMemory, byCompute), shares)
}

// Proportional returns an amount of memory together with its part of the compute.
func (o Offer) Proportional(memoryBytes uint64) Amount {
	capacity := o.Capacity()
	if memoryBytes >= capacity.MemoryBytes {
		return Amount{memoryBytes, capacity.Compute}
	}
	high, low := bits.Mul64(memoryBytes, capacity.Compute)
	compute, _ := bits.Div64(high, low, capacity.MemoryBytes)
	return Amount{memoryBytes, compute}
}

// shareIDPrefix is short, because Nomad stores it once for every share. It hashes the resource name and the pool,
// because Nomad accounts for shares by those: under a new name, shares that are still held would look free.
func (o Offer) shareIDPrefix() string {
	sum := sha256.Sum256([]byte(o.UUID + " " + o.Resource + o.Pool))
	return fmt.Sprintf("%x-", sum[:5])
}

// ShareIDs returns the tokens by which Nomad counts the device's shares. They stay the same across
// restarts, upgrades and renumbered GPUs.
func (o Offer) ShareIDs() []string {
	if o.Whole {
		return []string{o.UUID}
	}
	prefix := o.shareIDPrefix()
	ids := make([]string, o.Shares)
	for n := range ids {
		ids[n] = fmt.Sprintf("%s%04d", prefix, n)
	}
	return ids
}

// HasShareIDs reports whether all the IDs are among [Offer.ShareIDs].
func (o Offer) HasShareIDs(ids []string) bool {
	return len(o.OtherShareIDs(ids)) == 0
}

// OtherShareIDs returns those of the IDs that are not among [Offer.ShareIDs].
func (o Offer) OtherShareIDs(ids []string) (others []string) {
	if o.Whole {
		return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == o.UUID })
	}
	prefix := o.shareIDPrefix()
	for _, id := range ids {
		digits, ok := strings.CutPrefix(id, prefix)
		if n, err := strconv.ParseUint(digits, 10, 16); !ok || err != nil || len(digits) != 4 || int(n) >= o.Shares {
			others = append(others, id)
		}
	}
	return others
}
