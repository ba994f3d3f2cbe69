package inventory

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
)

// Probe reads the health and load of every device.
func (inv *Inventory) Probe(ctx context.Context) {
	inv.probing.Lock()
	defer inv.probing.Unlock()
	inv.probe(ctx, inv.Snapshot().Devices)
	inv.expireOverrides()
}

// probe publishes the health of some devices, except those in maintenance mode. The caller holds inv.probing.
func (inv *Inventory) probe(ctx context.Context, devices Devices) {
	var probes sync.WaitGroup
	for _, d := range devices.InService() {
		probes.Go(func() {
			reading, err := deadline.Within(ctx, &inv.calls, "probe "+d.UUID, probeTimeout, d.probe)
			if ctx.Err() == nil {
				divided := d.Shares+d.Swap.Offered > 1
				reading.Health, err = assess(reading.Health, err, divided, inv.overrides[d.UUID])
				inv.recordHealth(d.UUID, reading, err)
			}
		})
	}
	probes.Wait()
}

func (d Device) probe() (device.Reading, error) {
	reading, err := d.Driver.Probe(d.Device)
	if detailer, ok := d.Driver.(device.Detailer); ok && d.Whole && err == nil {
		reading.Details = detailer.Details(d.Device)
	}
	return reading, err
}

// assess adds to a vendor's verdict what only the hypervisor knows: whether the device is shared, and which faults an
// administrator has overridden. An error that is not a fault means that the device cannot be read, and always stands.
func assess(health *device.Health, err error, shared bool, overridden []string) (*device.Health, error) {
	if health == nil {
		return nil, err
	}
	assessed := *health
	assessed.Faults = nil
	for _, fault := range health.Faults {
		if shared || !fault.OnlyIfShared {
			fault.OnlyIfShared, fault.Overridden = false, slices.Contains(overridden, fault.Code)
			assessed.Faults = append(assessed.Faults, fault)
		}
	}
	if err == nil || errors.As(err, &device.Fault{}) {
		err = assessed.Err()
	}
	return &assessed, err
}

// faults returns those that the last probe found.
func (d Device) faults() []device.Fault {
	if d.Reading.Health == nil {
		return nil
	}
	return d.Reading.Health.Faults
}

func (inv *Inventory) recordHealth(uuid string, reading device.Reading, err error) {
	inv.update(func(next *Snapshot) {
		at := next.Devices.position(uuid)
		if at < 0 {
			return
		}
		d := &next.Devices[at]
		before := *d
		var fault device.Fault
		d.Degraded = errors.As(err, &fault) && fault.Impact == device.ImpactDegraded
		d.Reading, d.Healthy, d.Problem, d.Fix = reading, err == nil, "", fault.Fix
		if err != nil {
			d.Problem = err.Error()
		}
		inv.logHealth(before, *d)
	})
}

func (inv *Inventory) logHealth(before, d Device) {
	switch {
	case d.Problem == before.Problem:
	case d.Healthy:
		inv.log.Info("device is healthy again", "device", d.Label(), "uuid", d.UUID)
	default:
		inv.log.Error("device is unhealthy", "device", d.Label(), "uuid", d.UUID, "problem", d.Problem)
	}
	for _, fault := range d.faults() {
		if fault.Impact == device.ImpactNone && !slices.Contains(before.faults(), fault) {
			inv.log.Warn("device has a fault, and stays in service", "device", d.Label(), "fault", fault.Error())
		}
	}
}
