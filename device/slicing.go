package device

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// Slicing describes hardware partitioning: a device, such as an NPU, that makes slices of fixed sizes. A tenant gets
// one slice or the whole device, and runs without the stub. The device's vendor is a [Slicer].
type Slicing struct {
	// Shares is the size of the whole device. The unit is chosen so that any slices whose shares fit can coexist.
	Shares int `json:"shares"`
	// Templates come smallest first. With none, the device is only given whole.
	Templates []Template `json:"templates"`
	// NominalBytes is the device's advertised memory size, and the largest request that is accepted.
	NominalBytes uint64 `json:"nominal_bytes"`
	// IDs are the IDs that new slices may get, in order of preference.
	IDs []int `json:"-"`
}

// Template is a size of slice. The one with no name is the whole device.
type Template struct {
	Name   string `json:"name,omitempty"`
	Shares int    `json:"shares"`
	// Amount is what a tenant really gets, which may be less than its shares' part of the device.
	Amount
}

// Slice is a hardware partition that exists on a device, whether or not prorata created it.
type Slice struct {
	// ID is unique on the host, and may be reused once the slice is destroyed.
	ID       int    `json:"id"`
	Template string `json:"template"`
	// Shares is how much of the device's capacity the slice consumes.
	Shares int `json:"shares"`
}

// Slicer manages hardware partitions. A [Vendor] whose devices have a [Slicing] must implement it. It does not track
// who owns a slice. Calls for one device are serialized, and all but SliceEdits may hang.
type Slicer interface {
	// Slices lists all of a device's slices.
	Slices(Device) ([]Slice, error)
	// CreateSlice makes a slice with the given ID. After an error the slice may exist or not.
	CreateSlice(Device, Slice) error
	// DestroySlice removes one slice.
	DestroySlice(Device, Slice) error
	// SliceEdits turns the edits that Prepare found for a whole device into those for a slice.
	SliceEdits(d Device, whole Edits, slice Slice) Edits
}

// HasStub reports whether the device's tenants run under the stub. Without it there is no time-slicing and no compute
// limit, and a grant cannot be resized or frozen.
func (d Device) HasStub() bool { return d.Slicing == nil }

// Sizes returns all that can be granted of a sliced device: its templates, then the whole.
func (d Device) Sizes() []Template {
	if d.Slicing == nil {
		return nil
	}
	whole := Template{Shares: d.Slicing.Shares, Amount: Amount{d.MemoryBytes, WholeCompute}}
	return append(slices.Clip(d.Slicing.Templates), whole)
}

// SizeOf returns the size of a sliced device that is exactly so many shares.
func (d Device) SizeOf(shares int) (Template, error) {
	sizes := d.Sizes()
	var counts []string
	for i, size := range sizes {
		if i+1 < len(sizes) && sizes[i+1].Shares == size.Shares {
			continue // a larger one costs the same
		}
		if size.Shares == shares {
			return size, nil
		}
		counts = append(counts, fmt.Sprintf("%d (%s)", size.Shares, size))
	}
	return Template{}, fmt.Errorf("%d share(s) match no vNPU template of a %s; request one of these counts: %s",
		shares, d.Model, strings.Join(counts, ", "))
}

// SizeFor returns the smallest size of a sliced device that holds an amount. An amount between the device's usable and
// nominal memory gets the whole device, although that has less memory than was requested.
func (d Device) SizeFor(minimum Amount) (Template, error) {
	sizes := d.Sizes()
	if at := slices.IndexFunc(sizes, func(size Template) bool { return size.Holds(minimum) }); at >= 0 {
		return sizes[at], nil
	}
	if minimum.Compute > WholeCompute {
		return Template{}, fmt.Errorf("the requested compute is more than a %s has", d.Model)
	}
	if minimum.MemoryBytes > d.Slicing.NominalBytes {
		return Template{}, fmt.Errorf("%s is more than a %s has (%s, of which %s is usable)",
			bytesize.Format(minimum.MemoryBytes), d.Model,
			bytesize.Format(d.Slicing.NominalBytes), bytesize.Format(d.MemoryBytes))
	}
	return sizes[len(sizes)-1], nil
}

// Cost returns what a size takes from the device's capacity. The compute is that of its shares, so that the ledger's
// accounting agrees with Nomad's.
func (o Offer) Cost(size Template) Amount {
	return Amount{size.MemoryBytes, o.Amount(size.Shares).Compute}
}

// String describes the size for people.
func (t Template) String() string {
	if t.Name == "" {
		return "whole, " + bytesize.Format(t.MemoryBytes)
	}
	return t.Name + ", " + bytesize.Format(t.MemoryBytes)
}

// partitionRule returns the rule for a sliced device, whose templates determine its shares. Rules are written for GPUs,
// so the other settings are taken only from a rule that names the device explicitly.
func (p Policy) partitionRule(d Device) Rule {
	rule := Rule{Source: "the device's templates"}
	for _, r := range p.Rules {
		if named := len(r.UUIDs)+len(r.Models) > 0 && !slices.Contains(r.UUIDs, "*"); named && r.Matches(d) {
			rule = r
			break
		}
	}
	rule.Shares = uint64(d.Slicing.Shares)
	rule.ShareSize = ""
	rule.Reserved = 0
	return rule
}
