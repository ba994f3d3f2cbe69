package driver

import (
	"maps"
	"math"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// attributes returns the attributes that jobs can constrain on. Only "healthy", "cordoned" and "offered_shares" change
// while the hardware stays the same. They duplicate the health of the instances because Nomad caches feasibility by
// node attributes: without them, a blocked job would not be evaluated again when shares come back.
func attributes(d api.Device, devices, offered int) map[string]*wire.GroupAttribute {
	all := map[string]*wire.GroupAttribute{
		nomadkeys.Index:         integer(int64(d.Index), ""),
		nomadkeys.Memory:        integer(mebibytes(d.MemoryBytes), "MiB"),
		nomadkeys.ShareMemory:   integer(mebibytes(d.ShareBytes), "MiB"),
		nomadkeys.Shares:        integer(int64(d.Shares), ""),
		nomadkeys.TotalShares:   integer(int64(d.TotalShares()), ""),
		nomadkeys.OfferedShares: integer(int64(offered), ""),
		nomadkeys.Devices:       integer(int64(devices), ""),
		nomadkeys.Cordoned:      flag(d.Cordoned),
		nomadkeys.Healthy:       flag(d.Healthy),
		nomadkeys.MIG:           flag(d.MIG != nil),
	}
	texts := map[string]string{
		nomadkeys.Model:             d.Model,
		nomadkeys.Type:              d.Type,
		nomadkeys.UUID:              d.UUID,
		nomadkeys.DriverVersion:     d.DriverVersion,
		nomadkeys.ComputeCapability: d.ComputeCapability,
		nomadkeys.PCIBusID:          d.PCIBusID,
		nomadkeys.Layout:            device.LayoutDevice,
		nomadkeys.Links:             d.Links.String(),
	}
	if d.Pool != "" {
		texts[nomadkeys.Layout] = device.LayoutPooled
	}
	maps.Copy(texts, slicingAttributes(d.Device))
	if d.MIG != nil {
		texts[nomadkeys.MIGProfile] = d.MIG.Profile
	}
	for name, value := range texts {
		if value != "" {
			all[name] = text(value)
		}
	}
	maps.Copy(all, swapAttributes(d))
	if d.TFLOPS > 0 {
		all[nomadkeys.TFLOPS] = &wire.GroupAttribute{
			Value: &wire.GroupAttribute_Real{Real: math.Round(d.TFLOPS*10) / 10},
		}
	}
	if d.Ring != nil {
		all[nomadkeys.Ring] = integer(int64(d.Ring.ID), "")
	}
	if d.NUMANode != nil {
		all[nomadkeys.NUMANode] = integer(int64(*d.NUMANode), "")
	}
	if d.Pool != "" {
		for _, name := range []string{
			nomadkeys.Index, nomadkeys.UUID, nomadkeys.PCIBusID, nomadkeys.NUMANode, nomadkeys.Links, nomadkeys.Ring,
		} {
			delete(all, name) // the hypervisor chooses the device
		}
	}
	return all
}

func mebibytes(bytes uint64) int64 {
	return int64(bytes >> 20)
}

func integer(value int64, unit string) *wire.GroupAttribute {
	return &wire.GroupAttribute{Value: &wire.GroupAttribute_Integer{Integer: value}, Unit: unit}
}

func flag(value bool) *wire.GroupAttribute {
	return &wire.GroupAttribute{Value: &wire.GroupAttribute_Flag{Flag: value}}
}

func text(value string) *wire.GroupAttribute {
	return &wire.GroupAttribute{Value: &wire.GroupAttribute_Text{Text: value}}
}
