package monitor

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

// Scan discovers the devices, and with prepare also finds their drivers' files. A driver's trouble is
// a warning. The error is for rules that do not fit their devices, which then have no shares.
func (m *Monitor) Scan(ctx context.Context, prepare bool) error {
	m.scanning <- struct{}{}
	defer func() { <-m.scanning }()
	entries, trouble, misfit := m.survey(ctx, m.vendors, m.policy, prepare, false)
	if err := ctx.Err(); err != nil {
		return err
	}
	m.publish(entries, errors.Join(trouble, misfit))
	return misfit
}

// Change scans with other settings, and shows decide what would come of them. They take effect if and
// when it calls commit.
func (m *Monitor) Change(ctx context.Context, vendors []device.Vendor, policy device.Policy, decide func(entries []Entry, commit func()) error) error {
	select {
	case m.scanning <- struct{}{}:
		defer func() { <-m.scanning }()
	case <-ctx.Done():
		return deadline.ErrHung
	}
	for _, vendor := range vendors {
		at := slices.IndexFunc(m.vendors, func(older device.Vendor) bool { return older.Name() == vendor.Name() })
		if heir, ok := vendor.(device.Heir); ok && at >= 0 && m.vendors[at] != vendor {
			if err := heir.Inherit(m.vendors[at]); err != nil {
				return fmt.Errorf("%w; restart the hypervisor for that", err)
			}
		}
	}
	entries, trouble, misfit := m.survey(ctx, vendors, policy, true, true)
	if ctx.Err() != nil {
		return deadline.ErrHung
	} else if misfit != nil {
		return misfit
	}
	return decide(entries, func() {
		m.vendors, m.policy = vendors, policy
		m.publish(entries, trouble)
	})
}

// survey with afresh finds the drivers' files again even if nothing shows that they have changed.
func (m *Monitor) survey(
	ctx context.Context, vendors []device.Vendor, policy device.Policy, prepare, afresh bool,
) (entries []Entry, trouble, misfit error) {
	previous := m.Entries()
	var troubles, misfits, absent []error
	for _, vendor := range vendors {
		mine := func(old Entry) bool { return old.vendor.Name() == vendor.Name() }
		devices, err := deadline.Within(ctx, &m.calls, vendor.Name(), discoverLimit, vendor.Discover)
		if errors.Is(err, device.ErrNoDriver) && !slices.ContainsFunc(previous, mine) {
			absent = append(absent, fmt.Errorf("%s: %w", vendor.Name(), err))
		} else if err != nil {
			troubles = append(troubles, fmt.Errorf("%s: %w", vendor.Name(), err))
			// A card that could not be read has not gone away. It stays, and Probe says what ails it.
			for _, old := range previous {
				if mine(old) && !slices.ContainsFunc(devices, func(d device.Device) bool { return d.CardUUID() == old.CardUUID() }) {
					old.vendor = vendor
					old.Offer, err = policy.Offer(old.Device)
					entries, misfits = append(entries, old), append(misfits, err)
				}
			}
		}
		for _, d := range devices {
			entry := Entry{vendor: vendor}
			if entry.Offer, err = policy.Offer(d); err != nil {
				misfits = append(misfits, err)
			}
			if prepare && entry.Shares > 0 {
				err := m.prepare(ctx, &entry, find(previous, d.UUID), afresh)
				if troubles = append(troubles, err); errors.Is(err, deadline.ErrHung) {
					continue // a tenant would lack even the variables that keep it to this device
				}
			}
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 { // few hosts have every vendor's driver
		troubles = append(absent, troubles...)
	}
	found := make([]device.Device, len(entries))
	for i, entry := range entries {
		found[i] = entry.Device
	}
	for _, warning := range policy.Warnings(found) {
		troubles = append(troubles, errors.New(warning))
	}
	slices.SortStableFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Vendor, b.Vendor), cmp.Compare(a.Index, b.Index))
	})
	return entries, errors.Join(troubles...), errors.Join(misfits...)
}

func (m *Monitor) publish(entries []Entry, trouble error) {
	var warnings []string
	if trouble != nil {
		warnings = strings.Split(trouble.Error(), "\n")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range entries {
		entry := &entries[i]
		if old := find(m.entries, entry.UUID); old != nil {
			entry.Healthy, entry.Problem, entry.Reading = old.Healthy, old.Problem, old.Reading
			continue
		}
		entry.Healthy = true // it has just answered
		m.log.Info("found a device", "device", entry.Label(), "model", entry.Model, "uuid", entry.UUID, "shares", entry.Shares)
	}
	for _, warning := range warnings {
		if !slices.Contains(m.warnings, warning) {
			m.log.Warn(warning)
		}
	}
	m.entries, m.warnings = entries, warnings
	m.markCordons()
}
