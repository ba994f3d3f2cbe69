package hypervisor

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/internal/bytesize"
	"github.com/prorata-gpu/prorata/scheduler"
)

const maxCommandBytes = 256

func validate(r api.Request) error {
	kinds := 0
	for _, set := range []bool{len(r.ShareIDs) > 0, r.Shares != 0, r.MemoryBytes != 0} {
		if set {
			kinds++
		}
	}
	switch {
	case kinds != 1:
		return api.ErrInvalid.Errorf("ask for exactly one of: a number of shares, an amount of memory, Nomad's share IDs")
	case r.Shares < 0 || r.Shares > device.MaxShares:
		return api.ErrInvalid.Errorf("the number of shares must be from 1 to %d", device.MaxShares)
	case r.Devices < 0 || r.Devices > grantdir.MaxDevices:
		return api.ErrInvalid.Errorf("the number of devices must be from 1 to %d", grantdir.MaxDevices)
	case r.Devices > 1 && len(r.ShareIDs) > 0:
		return api.ErrInvalid.Errorf("share IDs name one device")
	case len(slices.Compact(slices.Sorted(slices.Values(r.ShareIDs)))) != len(r.ShareIDs):
		return api.ErrInvalid.Errorf("a share ID is repeated")
	}
	return nil
}

// candidate is a device with what is left of it.
type candidate struct {
	monitor.Entry
	free device.Amount
}

func candidates(entries []monitor.Entry, granted map[string]device.Amount) []candidate {
	list := make([]candidate, len(entries))
	for i, entry := range entries {
		list[i] = candidate{entry, entry.Capacity().Minus(granted[entry.UUID])}
	}
	return list
}

func (c candidate) fits(r api.Request) bool {
	return c.Shares > 0 && r.Shares <= c.Shares && c.free.Holds(c.need(r))
}

func (c candidate) gpu() scheduler.GPU {
	gpu := scheduler.GPU{
		UUID: c.UUID, Index: c.Index, Phase: scheduler.PhaseUnknown,
		Available: scheduler.Resource{VRAM: c.free.MemoryBytes, TFLOPS: c.TFLOPS * c.free.ComputePercent() / 100},
	}
	if c.Healthy {
		gpu.Phase = scheduler.PhaseRunning
	}
	return gpu
}

// place chooses the devices for a request, or says what is free.
func place(ctx context.Context, r api.Request, all []candidate, strategy scheduler.Strategy) ([]candidate, error) {
	if len(r.ShareIDs) > 0 {
		at := slices.IndexFunc(all, func(c candidate) bool { return c.HasShareIDs(r.ShareIDs) })
		if at < 0 {
			return nil, api.ErrNotFound.Errorf("no device of this host has the shares %.40q and the rest; its devices or sharing rules have changed", r.ShareIDs[0])
		}
		all = all[at : at+1]
	}

	all, err := narrow(r, all, func(c candidate) bool { return c.Healthy && c.fits(r) })
	if err != nil {
		return nil, err
	}
	byUUID := map[string]candidate{}
	var gpus []scheduler.GPU
	for _, c := range all {
		byUUID[c.UUID] = c
		gpus = append(gpus, c.gpu())
	}
	count := max(r.Devices, 1)
	gpus, err = scheduler.NewFilterRegistry().With(
		scheduler.NewPhaseFilter(scheduler.PhaseRunning),
		scheduler.Predicate(func(gpu scheduler.GPU) bool {
			// A CUDA process that can see a MIG instance can use no other device.
			return byUUID[gpu.UUID].fits(r) && (count == 1 || byUUID[gpu.UUID].MIG == nil)
		}),
	).Apply(ctx, gpus)
	if err != nil {
		return nil, err
	}
	if len(gpus) < count {
		return nil, api.ErrNoRoom.Errorf("no room for %s: %s", describeRequest(r), describeFree(all, count))
	}
	if gpus, err = strategy.SelectGPUs(gpus, count); err != nil {
		return nil, err
	}
	chosen := make([]candidate, len(gpus))
	for i, gpu := range gpus {
		chosen[i] = byUUID[gpu.UUID]
	}
	return chosen, nil
}

func describeRequest(r api.Request) string {
	text := bytesize.Format(r.MemoryBytes)
	if r.MemoryBytes == 0 {
		text = fmt.Sprintf("%d share(s)", r.Shares+len(r.ShareIDs))
	}
	if r.ComputePercent > 0 {
		text += fmt.Sprintf(" with %g%% compute", r.ComputePercent)
	}
	if r.ComputeTFLOPS > 0 {
		text += fmt.Sprintf(" with %g TFLOPS, on a model that the catalogue knows", r.ComputeTFLOPS)
	}
	if r.Devices > 1 {
		text += fmt.Sprintf(" on each of %d devices", r.Devices)
	}
	return text
}

func describeFree(all []candidate, count int) string {
	if len(all) == 0 {
		return "this host has no devices; `prorata discover` says why"
	}
	var parts []string
	for _, c := range all {
		switch {
		case !c.Healthy:
			parts = append(parts, fmt.Sprintf("%s is unhealthy (%s)", c.Device, c.Problem))
		case c.Shares == 0:
			parts = append(parts, fmt.Sprintf("%s is not shared", c.Device))
		case c.MIG != nil && count > 1:
			parts = append(parts, fmt.Sprintf("%s is a MIG instance, which CUDA uses only alone", c.Device))
		default:
			parts = append(parts, fmt.Sprintf("%s has %d of %d shares free (%s, %g%% compute)",
				c.Device, c.SharesIn(c.free), c.Shares, bytesize.Format(c.free.MemoryBytes), math.Floor(c.free.ComputePercent()*10)/10))
		}
	}
	return strings.Join(parts, "; ")
}
