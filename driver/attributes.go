package driver

import (
	"maps"
	"math"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
)

// attributes are what jobs can constrain on. Only "healthy", "cordoned" and "offered_shares" change
// while the hardware does not. They repeat what the instances say because Nomad remembers by attributes which nodes were too small:
// without them, a job that is waiting would not wake when shares come back.
func attributes(d api.Device, devices, offered int) map[string]*wire.GroupAttribute {
	all := map[string]*wire.GroupAttribute{
		"index":          integer(int64(d.Index), ""),
		"memory":         integer(mebibytes(d.MemoryBytes), "MiB"),
		"share_memory":   integer(mebibytes(d.ShareBytes), "MiB"),
		"shares":         integer(int64(d.Shares), ""),
		"offered_shares": integer(int64(offered), ""),
		"devices":        integer(int64(devices), ""),
		"cordoned":       flag(d.Cordoned),
		"healthy":        flag(d.Healthy),
		"mig":            flag(d.MIG != nil),
	}
	texts := map[string]string{
		"model": d.Model, "type": d.Type, "uuid": d.UUID, "driver_version": d.DriverVersion,
		"compute_capability": d.ComputeCapability, "pci_bus_id": d.PCIBusID,
		"layout": device.LayoutDevice, "links": d.Links.String(),
	}
	if d.Pool != "" {
		texts["layout"] = device.LayoutPooled
	}
	maps.Copy(texts, slicingAttributes(d.Device))
	if d.MIG != nil {
		texts["mig_profile"] = d.MIG.Profile
	}
	for name, value := range texts {
		if value != "" {
			all[name] = text(value)
		}
	}
	if d.TFLOPS > 0 {
		all["tflops"] = &wire.GroupAttribute{Value: &wire.GroupAttribute_Real{Real: math.Round(d.TFLOPS*10) / 10}}
	}
	if d.Ring != nil {
		all["ring"] = integer(int64(d.Ring.ID), "")
	}
	if d.NUMANode != nil {
		all["numa_node"] = integer(int64(*d.NUMANode), "")
	}
	if d.Pool != "" {
		for _, name := range []string{"index", "uuid", "pci_bus_id", "numa_node", "links", "ring"} {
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
