package quota

import (
	"encoding/json"
	"math"
	"strconv"
)

// GPUs is an amount of GPUs or NPUs, in millionths, so that sums are exact. Its JSON is a number of whole devices.
type GPUs int64

const (
	// One is a whole device.
	One GPUs = 1_000_000
	// Unlimited is the limit of a team that has none.
	Unlimited GPUs = math.MaxInt64 / 2
)

// FromFloat converts a number of whole devices.
func FromFloat(devices float64) GPUs { return GPUs(math.Round(devices * float64(One))) }

// Float returns the number of whole devices.
func (g GPUs) Float() float64 { return float64(g) / float64(One) }

// String returns the number of devices to three decimals, without trailing zeros.
func (g GPUs) String() string {
	return strconv.FormatFloat(math.Round(g.Float()*1000)/1000, 'f', -1, 64)
}

// MarshalJSON implements [json.Marshaler].
func (g GPUs) MarshalJSON() ([]byte, error) { return json.Marshal(g.Float()) }

// UnmarshalJSON implements [json.Unmarshaler].
func (g *GPUs) UnmarshalJSON(text []byte) error {
	var devices float64
	err := json.Unmarshal(text, &devices)
	*g = FromFloat(devices)
	return err
}

// amounts has an amount for each scope of a pass.
type amounts []GPUs

func (a amounts) add(other amounts, times int) {
	for scope := range a {
		a[scope] += GPUs(times) * other[scope]
	}
}

// addIn adds an amount to each of some scopes.
func (a amounts) addIn(scopes set, amount GPUs) {
	for scope := range scopes.all {
		a[scope] += amount
	}
}

// exceeds returns a scope in which an amount is needed and a budget does not have it, or -1.
func (a amounts) exceeds(budget amounts) int {
	for scope, amount := range a {
		if amount > 0 && amount > budget[scope] {
			return scope
		}
	}
	return -1
}
