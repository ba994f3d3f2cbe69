package driver

import (
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
)

// wholeGroup lists undivided devices as nomad-device-nvidia does, so that jobs written for it run.
func wholeGroup(g group) *wire.Group {
	result, offered := &wire.Group{}, 0
	result.Vendor, result.Type, result.Name = groupName(g[0])
	held, _ := g.account()
	for _, d := range g {
		open, problem := group{d}.state()
		instance := &wire.Instance{Id: d.UUID, Healthy: open && (held[d.UUID] || d.FreeShares > 0), Locality: localityOf(d)}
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

// wholeAttributes have that plugin's names, units and forms. Where it gives the power and the clocks
// of the moment, these are the card's highest.
func wholeAttributes(d device.Device, offered int) map[string]*wire.GroupAttribute {
	r, digit := d.Ratings, map[bool]string{false: "0", true: "1"}
	laneRate := map[int]int{3: 1024, 4: 2048, 5: 3072, 6: 4096}[r.PCIeGeneration]
	return map[string]*wire.GroupAttribute{
		"memory":           integer(mebibytes(r.TotalMemoryBytes), "MiB"),
		"bar1":             integer(mebibytes(r.BAR1Bytes), "MiB"),
		"power":            integer(int64(r.PowerWatts), "W"),
		"cores_clock":      integer(int64(r.CoreClockMHz), "MHz"),
		"memory_clock":     integer(int64(r.MemoryClockMHz), "MHz"),
		"pci_bandwidth":    integer(int64(laneRate*r.PCIeLanes), "MB/s"),
		"display_state":    text(digit[r.Display]),
		"persistence_mode": text(digit[r.Persistent]),
		"driver_version":   text(d.DriverVersion),
		"layout":           text(device.LayoutWhole),
		"offered_shares":   integer(int64(offered), ""),
	}
}
