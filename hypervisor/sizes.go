package hypervisor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// size returns what a request is rounded to on a sliced device, or why it never can have one.
func (c candidate) size(r api.Request) (size device.Template, err error) {
	switch {
	case r.ComputeLimitPercent > 0:
		return size, fmt.Errorf("a %s takes no compute limit: its slices have cores of their own", c.Model)
	case r.MemoryBytes == 0:
		size, err = c.SizeOf(r.Shares + len(r.ShareIDs))
	case r.ComputeTFLOPS > 0 && c.TFLOPS == 0:
		return size, fmt.Errorf("the catalogue has no TFLOPS for a %s; ask for compute as a percentage", c.Model)
	case r.ComputeTFLOPS > 0:
		size, err = c.SizeFor(device.Amount{MemoryBytes: r.MemoryBytes, Compute: device.ComputeOf(math.Min(100*r.ComputeTFLOPS/c.TFLOPS, 200))})
	default:
		size, err = c.SizeFor(device.Amount{MemoryBytes: r.MemoryBytes, Compute: device.ComputeOf(r.ComputePercent)})
	}
	if err == nil && size.Name != "" && r.Devices > 1 {
		return size, fmt.Errorf("several devices are always whole, and this asks for a slice (%s) of each %s; ask for one device, or for all %d shares of each",
			size, c.Model, c.Slicing.Shares)
	}
	return size, cmp.Or(err, c.Ring.Allows(max(r.Devices, 1)))
}

// slicedNeed returns more than any device has for a request that fits no size.
func (c candidate) slicedNeed(r api.Request) device.Amount {
	size, err := c.size(r)
	if err != nil {
		return device.Amount{MemoryBytes: math.MaxInt64, Compute: 2 * device.WholeCompute}
	}
	return c.Cost(size)
}

// narrow applies what the hardware demands to the devices that a request has selected, before any
// strategy chooses. Usable says which of them could take the request now.
func narrow(r api.Request, selected []candidate, usable func(candidate) bool) ([]candidate, error) {
	selected = oneVendor(selected)
	if len(selected) == 0 || selected[0].HasStub() {
		return selected, nil
	}
	var misfit error
	sized := slices.DeleteFunc(slices.Clone(selected), func(c candidate) bool {
		_, err := c.size(r)
		misfit = cmp.Or(misfit, err)
		return err != nil
	})
	if len(sized) == 0 {
		return nil, api.ErrInvalid.Errorf("%v", misfit)
	}
	if size, _ := sized[0].size(r); r.Devices <= 1 && (size.Name != "" || sized[0].Ring == nil) {
		return sized, nil
	}
	return wholeTogether(sized, max(r.Devices, 1), usable)
}

// oneVendor leaves no vendor to chance, since a program is built for one. A request that has not
// selected one gets a GPU, if the host shares any.
func oneVendor(selected []candidate) []candidate {
	if len(selected) == 0 {
		return nil
	}
	rank := func(c candidate) int {
		return slices.Index([]bool{c.Shares > 0 && c.HasStub(), c.Shares > 0, true}, true)
	}
	first := slices.MinFunc(selected, func(a, b candidate) int { return cmp.Compare(rank(a), rank(b)) })
	return slices.DeleteFunc(slices.Clone(selected), func(c candidate) bool { return c.Vendor != first.Vendor })
}

// wholeTogether returns devices of one model, and where that has rings just the ones to take.
func wholeTogether(all []candidate, count int, usable func(candidate) bool) ([]candidate, error) {
	var scattered error
	for i, first := range all {
		alike := func(c candidate) bool { return c.Model == first.Model }
		if slices.IndexFunc(all, alike) < i {
			continue
		}
		var free []device.Device
		for _, c := range all {
			if alike(c) && usable(c) {
				free = append(free, c.Device)
			}
		}
		if len(free) < count {
			continue
		}
		if first.Ring != nil {
			var err error
			if free, err = device.Together(free, count); errors.Is(err, device.ErrScattered) {
				scattered = err
				continue
			}
		}
		return slices.DeleteFunc(slices.Clone(all), func(c candidate) bool {
			return !slices.ContainsFunc(free, func(d device.Device) bool { return d.UUID == c.UUID })
		}), nil
	}
	if scattered != nil {
		return nil, api.ErrNoRoom.Errorf("no room for %d whole devices: %v", count, scattered)
	}
	// The caller says what is free.
	return slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return c.Model != all[0].Model }), nil
}
