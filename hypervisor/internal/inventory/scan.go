package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
)

// Depth says how much a scan finds out. Finding a driver's files is slow.
type Depth int

// The depths.
const (
	// OffersOnly leaves each device's edits out.
	OffersOnly Depth = iota
	// WithEdits finds a driver's files where something shows that they may have changed.
	WithEdits
	withFreshEdits
)

// scanResult is what a scan has found.
type scanResult struct {
	devices Devices
	// driverErrs are only warnings. ruleErrs are for rules that do not fit their devices, which have no shares.
	driverErrs, ruleErrs []error
}

// Scan discovers the devices. A driver's failure is a warning. The error is for rules that do not fit their
// devices, and is a warning too.
func (inv *Inventory) Scan(ctx context.Context, depth Depth) error {
	inv.scanning <- struct{}{}
	defer func() { <-inv.scanning }()
	result := inv.scan(ctx, inv.vendors, inv.policy, depth)
	if err := ctx.Err(); err != nil {
		return err
	}
	inv.publishScan(result)
	return errors.Join(result.ruleErrs...)
}

// Reconfigure makes a trial scan with other settings, and shows decide the devices that would come of them. The
// settings take effect if and when it calls commit. During maintenance the vendors are not used.
func (inv *Inventory) Reconfigure(
	ctx context.Context, vendors []device.Vendor, policy device.Policy, decide func(next Devices, commit func()) error,
) error {
	select {
	case inv.scanning <- struct{}{}:
		defer func() { <-inv.scanning }()
	case <-ctx.Done():
		return deadline.ErrHung
	}
	if inv.Snapshot().Maintenance {
		vendors = inv.vendors
	}
	if err := inheritDrivers(vendors, inv.vendors); err != nil {
		return fmt.Errorf("%w; restart the hypervisor to apply this change", err)
	}
	result := inv.scan(ctx, vendors, policy, withFreshEdits)
	if ctx.Err() != nil {
		return deadline.ErrHung
	}
	if err := errors.Join(result.ruleErrs...); err != nil {
		return err
	}
	return decide(result.devices, func() {
		inv.vendors, inv.policy = vendors, policy
		inv.publishScan(result)
	})
}

// inheritDrivers hands each open driver on to the new vendor of the same name. A library cannot be unloaded.
func inheritDrivers(vendors, older []device.Vendor) error {
	for _, vendor := range vendors {
		at := slices.IndexFunc(older, func(old device.Vendor) bool { return old.Name() == vendor.Name() })
		if heir, ok := vendor.(device.Heir); ok && at >= 0 && older[at] != vendor {
			if err := heir.Inherit(older[at]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (inv *Inventory) scan(ctx context.Context, vendors []device.Vendor, policy device.Policy, depth Depth) scanResult {
	var result scanResult
	var absent []error
	if len(inv.closed.devices) > 0 {
		vendors = append(slices.Clip(vendors), &inv.closed)
	}
	for _, vendor := range vendors {
		previous := slices.DeleteFunc(slices.Clone(inv.Snapshot().Devices), func(old Device) bool {
			return old.Driver.Name() != vendor.Name()
		})
		found, err := deadline.Within(ctx, &inv.calls, vendor.Name(), discoverTimeout, vendor.Discover)
		if _, recorded := vendor.(*recordedVendor); !recorded {
			found = inv.closed.without(found)
		}
		if errors.Is(err, device.ErrNoDriver) && len(previous) == 0 {
			absent = append(absent, fmt.Errorf("%s: %w", vendor.Name(), err))
		} else if err != nil {
			result.driverErrs = append(result.driverErrs, fmt.Errorf("%s: %w", vendor.Name(), err))
			result.keepUnread(previous, found, vendor, policy)
		}
		for _, each := range found {
			offer, err := policy.Offer(each)
			result.ruleErrs = append(result.ruleErrs, err)
			d := Device{Offer: offer, Driver: vendor}
			if depth != OffersOnly && d.IsShared() {
				err := inv.prepare(ctx, &d, previous, depth)
				result.driverErrs = append(result.driverErrs, err)
				if errors.Is(err, deadline.ErrHung) {
					continue // a tenant would lack even the variables that keep it to this device
				}
			}
			result.devices = append(result.devices, d)
		}
	}

	result.checkSwapOffers(policy, inv.Snapshot().Devices)
	if len(result.devices) == 0 { // few hosts have every vendor's driver
		result.driverErrs = append(absent, result.driverErrs...)
	}
	for _, warning := range policy.Warnings(result.devices.hardware()) {
		result.driverErrs = append(result.driverErrs, errors.New(warning))
	}
	slices.SortStableFunc(result.devices, func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.Vendor, b.Vendor), cmp.Compare(a.Index, b.Index))
	})
	return result
}

// keepUnread keeps the devices that a failed discovery has left out. A GPU that could not be read has not gone
// away, and Probe says what is wrong with it.
func (r *scanResult) keepUnread(previous Devices, found []device.Device, vendor device.Vendor, policy device.Policy) {
	for _, old := range previous {
		if slices.ContainsFunc(found, func(d device.Device) bool { return d.CardUUID() == old.CardUUID() }) {
			continue
		}
		offer, err := policy.Offer(old.Device)
		old.Offer, old.Driver = offer, vendor
		r.devices, r.ruleErrs = append(r.devices, old), append(r.ruleErrs, err)
	}
}

func (all Devices) hardware() []device.Device {
	var devices []device.Device
	for i := range all {
		devices = append(devices, all[i].Device)
	}
	return devices
}

func (inv *Inventory) publishScan(result scanResult) {
	var warnings []string
	if err := errors.Join(slices.Concat(result.driverErrs, result.ruleErrs)...); err != nil {
		warnings = strings.Split(err.Error(), "\n")
	}
	inv.update(func(next *Snapshot) {
		for i := range result.devices {
			d := &result.devices[i]
			if old, ok := next.Devices.Find(d.UUID); ok {
				d.Healthy, d.Degraded, d.Reading = old.Healthy, old.Degraded, old.Reading
				d.Problem, d.Fix = old.Problem, old.Fix
				continue
			}
			d.Healthy = true // it has just answered
			if recorded, ok := d.Driver.(*recordedVendor); ok {
				recorded.health[d.UUID].restore(d)
			}
			inv.log.Info("device discovered", "device", d.Label(), "model", d.Model, "uuid", d.UUID, "shares", d.Shares)
		}
		for _, warning := range warnings {
			if !slices.Contains(next.Warnings, warning) {
				inv.log.Warn(warning)
			}
		}
		next.Devices, next.Warnings = result.devices, warnings
	})
}
