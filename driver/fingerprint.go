package driver

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

const (
	// Nomad itself takes 5 to 10 s to propagate a change, so polling faster would gain little.
	fingerprintPeriod = time.Second
	minPeriod         = 100 * time.Millisecond
	// The node's registration waits for the first fingerprint.
	fingerprintTimeout = 3 * time.Second

	withheldProblem    = "in use outside Nomad"
	unreachableProblem = "the prorata hypervisor is not responding; run \"prorata doctor\" on this node"
)

// Fingerprint sends the devices at once, and again only when they change, since each change makes Nomad evaluate every
// job on the node. It outlasts a hypervisor outage, because Nomad would not call it again after an error.
func (p *Plugin) Fingerprint(_ *emptypb.Empty, stream wire.DevicePlugin_FingerprintServer) error {
	var (
		devices     []api.Device
		withheld    map[string]bool
		sent        *wire.Inventory
		outage      condition.Condition
		outageStart time.Time
	)
	for live := true; live; live = wait.Sleep(stream.Context(), p.settings.Load().period) {
		settings := p.settings.Load()
		ctx, cancel := context.WithTimeout(stream.Context(), fingerprintTimeout)
		current, err := settings.hypervisor.Devices(ctx)
		cancel()
		if err == nil {
			if len(devices) == 0 {
				p.warnOfIgnored(settings.hypervisor.ignored, current)
			}
			devices = current
		} else if outage.Err() == nil {
			outageStart = time.Now()
		}
		outage.Report(err, p.log.Warn, "cannot fingerprint devices")

		withheld = withhold(devices, withheld)
		next := inventory(devices, withheld)
		if err != nil && time.Since(outageStart) >= settings.hypervisorTimeout {
			next = unreachableInventory(devices)
		}
		if sent == nil || !proto.Equal(next, sent) {
			if err := stream.Send(next); err != nil {
				return err
			}
			sent = next
		}
	}
	return nil
}

// unreachableInventory lists the last known devices with every share unhealthy.
func unreachableInventory(devices []api.Device) *wire.Inventory {
	devices = slices.Clone(devices)
	for i := range devices {
		devices[i].Healthy = false
	}
	result := inventory(devices, nil)
	for _, group := range result.Groups {
		for _, instance := range group.Instances {
			instance.Problem = unreachableProblem
		}
	}
	return result
}

// warnOfIgnored logs the entries of ignored_gpu_ids that match no device.
func (p *Plugin) warnOfIgnored(ignored device.UUIDs, listed []api.Device) {
	if len(listed) == 0 {
		return
	}
	devices := make([]device.Device, len(listed))
	for i, d := range listed {
		devices[i] = d.Device
	}
	for _, warning := range ignored.Warnings(devices) {
		p.log.Warn("ignored_gpu_ids: " + warning)
	}
}

// withhold picks the share IDs to report as unhealthy, so that the number that Nomad sees as free equals the number
// that fit beside tenants started outside Nomad. It keeps its previous picks where it can, so that the fingerprint does
// not change when Nomad's own tasks start and stop. In a swap region it also withholds the shares that the tenants'
// unswappable memory leaves no room for.
func withhold(devices []api.Device, before map[string]bool) map[string]bool {
	withheld := map[string]bool{}
	for _, g := range groups(withSwapRegions(devices)) {
		held, free := g.usage()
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
	for _, g := range groups(withSwapRegions(devices)) {
		if g[0].Whole {
			result.Groups = append(result.Groups, wholeGroup(g))
			continue
		}
		group, offered := &wire.Group{}, 0
		group.Vendor, group.Type, group.Name = groupName(g[0])
		open, problem := g.state()
		for _, id := range g.shareIDs() {
			instance := &wire.Instance{Id: id, Healthy: open && !withheld[id], Locality: localityOf(g[0])}
			if instance.Healthy {
				offered++
			} else {
				instance.Problem = problem
			}
			group.Instances = append(group.Instances, instance)
		}
		group.Attributes = attributes(g.representative(), len(g), offered)
		result.Groups = append(result.Groups, group)
	}
	return result
}

func localityOf(d api.Device) *wire.Instance_Locality {
	if d.PCIBusID == "" || d.Pool != "" {
		return nil
	}
	return &wire.Instance_Locality{PciBusId: d.PCIBusID}
}
