package driver

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
)

const (
	// Nomad itself takes 5 to 10 s to pass a change on.
	fingerprintPeriod = time.Second
	// The node's registration waits for the first fingerprint.
	fingerprintTimeout = 3 * time.Second

	withheldProblem = "in use outside Nomad"
	absentProblem   = "the prorata hypervisor does not answer"
)

// Fingerprint sends the devices at once, and again only when they change, since each change makes
// Nomad evaluate every job on the node. It never fails: Nomad would not ask again.
func (p *Plugin) Fingerprint(_ *emptypb.Empty, stream wire.DevicePlugin_FingerprintServer) error {
	var devices []api.Device
	var sent *wire.Inventory
	var absentSince time.Time
	withheld := map[string]bool{}
	for live := true; live; live = pause(stream.Context(), fingerprintPeriod) {
		settings := p.settings.Load()
		ctx, cancel := context.WithTimeout(stream.Context(), fingerprintTimeout)
		current, err := settings.hypervisor.Devices(ctx)
		cancel()
		switch {
		case err == nil:
			devices, absentSince = current, time.Time{}
		case absentSince.IsZero():
			absentSince = time.Now()
			p.log.Warn("cannot list the devices", "error", err)
		case time.Since(absentSince) >= settings.patience:
			for i := range devices {
				devices[i].Healthy, devices[i].Problem = false, absentProblem
			}
		}

		withheld = withhold(devices, withheld)
		if next := inventory(devices, withheld); sent == nil || !proto.Equal(next, sent) {
			if err := stream.Send(next); err != nil {
				return err
			}
			sent = next
		}
	}
	return nil
}

// withhold picks the share IDs to show as unavailable, so that Nomad sees just as many free shares
// as fit beside the tenants that it does not know of. It keeps its earlier picks where it can, so
// that Nomad's own tasks coming and going change nothing.
func withhold(devices []api.Device, before map[string]bool) map[string]bool {
	withheld := map[string]bool{}
	for _, g := range groups(devices) {
		held, free := g.account()
		var kept, others []string
		for _, id := range slices.Backward(g.shareIDs()) {
			if before[id] && !held[id] {
				kept = append(kept, id)
			} else if !held[id] {
				others = append(others, id)
			}
		}
		unheld := slices.Concat(kept, others)
		for _, id := range unheld[:max(len(unheld)-free, 0)] {
			withheld[id] = true
		}
	}
	return withheld
}

func inventory(devices []api.Device, withheld map[string]bool) *wire.Inventory {
	result := &wire.Inventory{}
	for _, g := range groups(devices) {
		group, offered := &wire.Group{}, 0
		group.Vendor, group.Type, group.Name = groupName(g[0])
		open, problem := g.state()
		for _, id := range g.shareIDs() {
			instance := &wire.Instance{Id: id, Healthy: open && !withheld[id]}
			if instance.Healthy {
				offered++
			} else {
				instance.Problem = problem
			}
			if d := g[0]; d.PCIBusID != "" && d.Pool == "" {
				instance.Locality = &wire.Instance_Locality{PciBusId: d.PCIBusID}
			}
			group.Instances = append(group.Instances, instance)
		}
		group.Attributes = attributes(g.typical(), len(g), offered)
		result.Groups = append(result.Groups, group)
	}
	return result
}

// attributes are what jobs can constrain on. Only "healthy", "cordoned" and "offered_shares" change
// while the hardware does not. They repeat what the instances say because Nomad remembers by attributes which nodes were too small:
// without them, a job that is waiting would not wake when shares come back.
func attributes(d api.Device, devices, offered int) map[string]*wire.GroupAttribute {
	integer := func(value int64, unit string) *wire.GroupAttribute {
		return &wire.GroupAttribute{Value: &wire.GroupAttribute_Integer{Integer: value}, Unit: unit}
	}
	flag := func(value bool) *wire.GroupAttribute {
		return &wire.GroupAttribute{Value: &wire.GroupAttribute_Flag{Flag: value}}
	}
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
	for name, text := range texts {
		if text != "" {
			all[name] = &wire.GroupAttribute{Value: &wire.GroupAttribute_Text{Text: text}}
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
