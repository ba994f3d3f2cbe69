package driver

import (
	"cmp"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// wholeGroup lists undivided devices as nomad-device-nvidia does, so that jobs written for it run. As
// there, the instances are sorted by UUID and the first gives the group its attributes.
func wholeGroup(g group) *wire.Group {
	g = slices.SortedFunc(slices.Values(g), func(a, b api.Device) int { return cmp.Compare(a.UUID, b.UUID) })
	result, offered := &wire.Group{}, 0
	result.Vendor, result.Type, result.Name = groupName(g[0])
	held, _ := g.usage()
	for _, d := range g {
		open, problem := group{d}.state()
		instance := &wire.Instance{
			Id:       d.UUID,
			Healthy:  open && (held[d.UUID] || d.FreeShares > 0),
			Locality: localityOf(d),
		}
		if instance.Healthy {
			offered++
		} else {
			instance.Problem = problem
		}
		result.Instances = append(result.Instances, instance)
	}
	result.Attributes = wholeAttributes(g[0].Device, offered)
	return result
}

// laneRates are the MB/s that nomad-device-nvidia counts for a lane of each PCIe generation. They are
// below the real rates of generations 5 and 6, but constraints in existing jobs were written against them.
var laneRates = map[int]int{3: 1024, 4: 2048, 5: 3072, 6: 4096}

// wholeAttributes returns attributes with the names, types and units of nomad-device-nvidia. That plugin reports the
// current power draw and clocks; these are the GPU's maximums.
func wholeAttributes(d device.Device, offered int) map[string]*wire.GroupAttribute {
	r := d.Ratings
	attributes := map[string]*wire.GroupAttribute{
		nomadkeys.Memory:        integer(mebibytes(r.TotalMemoryBytes), "MiB"),
		"power":                 integer(int64(r.PowerWatts), "W"),
		"cores_clock":           integer(int64(r.CoreClockMHz), "MHz"),
		"pci_bandwidth":         integer(int64(laneRates[r.PCIeGeneration]*r.PCIeLanes), "MB/s"),
		"display_state":         enableState(r.Display),
		"persistence_mode":      enableState(r.Persistent),
		nomadkeys.DriverVersion: text(d.DriverVersion),
		nomadkeys.Layout:        text(device.LayoutWhole),
		nomadkeys.OfferedShares: integer(int64(offered), ""),
	}
	// A GPU with unified memory has neither of these.
	if r.BAR1Bytes > 0 {
		attributes["bar1"] = integer(mebibytes(r.BAR1Bytes), "MiB")
	}
	if r.MemoryClockMHz > 0 {
		attributes["memory_clock"] = integer(int64(r.MemoryClockMHz), "MHz")
	}
	return attributes
}

// enableState is NVML's nvmlEnableState_t as a string.
func enableState(enabled bool) *wire.GroupAttribute {
	if enabled {
		return text("1")
	}
	return text("0")
}
