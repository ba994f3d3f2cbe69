// Package monitor keeps a current picture of a host's devices, so that nothing else calls a
// vendor's library.
package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
)

const (
	// Starting a driver that is not in persistence mode takes seconds for each card.
	discoverLimit = time.Minute
	probeLimit    = 5 * time.Second
)

// Entry is one device.
type Entry struct {
	device.Offer
	Reading device.Reading
	// Edits give a tenant the device's driver.
	Edits device.Edits

	vendor   device.Vendor
	prepared bool
}

// Monitor is safe for concurrent use, with at most one Scan and one Probe at a time.
type Monitor struct {
	vendors []device.Vendor
	policy  device.Policy
	log     *slog.Logger
	calls   deadline.Calls
	counts  sync.Map // of *count, by UUID

	mu       sync.Mutex
	entries  []Entry
	warnings []string
	cordons  map[string]string
}

// New returns a monitor that knows no devices until its first Scan.
func New(vendors []device.Vendor, policy device.Policy, log *slog.Logger) *Monitor {
	return &Monitor{vendors: vendors, policy: policy, log: log}
}

// Entries returns the devices, by vendor and index.
func (m *Monitor) Entries() []Entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.entries)
}

// Warnings returns what went wrong in the last scan.
func (m *Monitor) Warnings() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.warnings)
}

// Scan discovers the devices, and with prepare also finds their drivers' files. A driver's trouble is
// a warning. The error is for rules that do not fit their devices, which then have no shares.
func (m *Monitor) Scan(ctx context.Context, prepare bool) error {
	previous := m.Entries()
	var entries []Entry
	var troubles, misfits, absent []error
	for _, vendor := range m.vendors {
		devices, err := deadline.Within(ctx, &m.calls, vendor.Name(), discoverLimit, vendor.Discover)
		if errors.Is(err, device.ErrNoDriver) && !slices.ContainsFunc(previous, func(old Entry) bool { return old.vendor == vendor }) {
			absent = append(absent, fmt.Errorf("%s: %w", vendor.Name(), err))
		} else if err != nil {
			troubles = append(troubles, fmt.Errorf("%s: %w", vendor.Name(), err))
			// A card that could not be read has not gone away. It stays, and Probe says what ails it.
			for _, old := range previous {
				if old.vendor == vendor && !slices.ContainsFunc(devices, func(d device.Device) bool { return d.CardUUID() == old.CardUUID() }) {
					entries = append(entries, old)
				}
			}
		}
		for _, d := range devices {
			entry := Entry{vendor: vendor}
			if entry.Offer, err = m.policy.Offer(d); err != nil {
				misfits = append(misfits, err)
			}
			if prepare && entry.Shares > 0 {
				err := m.prepare(ctx, &entry, find(previous, d.UUID))
				if troubles = append(troubles, err); errors.Is(err, deadline.ErrHung) {
					continue // a tenant would lack even the variables that keep it to this device
				}
			}
			entries = append(entries, entry)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if len(entries) == 0 { // few hosts have every vendor's driver
		troubles = append(absent, troubles...)
	}
	slices.SortStableFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Vendor, b.Vendor), cmp.Compare(a.Index, b.Index))
	})
	m.publish(entries, errors.Join(append(troubles, misfits...)...))
	return errors.Join(misfits...)
}

func find(entries []Entry, uuid string) *Entry {
	if at := slices.IndexFunc(entries, func(e Entry) bool { return e.UUID == uuid }); at >= 0 {
		return &entries[at]
	}
	return nil
}

func (m *Monitor) prepare(ctx context.Context, entry, old *Entry) error {
	if old != nil && old.prepared && old.DriverVersion == entry.DriverVersion && old.Index == entry.Index && present(old.Edits) {
		entry.Edits, entry.prepared = old.Edits, true
		return nil
	}
	vendor, d := entry.vendor, entry.Device
	var err error
	entry.Edits, err = deadline.Within(ctx, &m.calls, "prepare "+d.UUID, discoverLimit, func() (device.Edits, error) { return vendor.Prepare(d) })
	if entry.prepared = err == nil; err != nil {
		return fmt.Errorf("%s may not work in isolated tasks: %w", d, err)
	}
	return nil
}

// present reports whether the files are still there. A daemon's socket, for one, comes and goes.
func present(edits device.Edits) bool {
	return !slices.ContainsFunc(edits.Mounts, func(mount device.Mount) bool {
		_, err := os.Stat(mount.HostPath)
		return err != nil
	})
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

// Probe reads the health and load of every device.
func (m *Monitor) Probe(ctx context.Context) {
	var probes sync.WaitGroup
	for _, entry := range m.Entries() {
		probes.Go(func() {
			reading, err := deadline.Within(ctx, &m.calls, "probe "+entry.UUID, probeLimit, func() (device.Reading, error) {
				return entry.vendor.Probe(entry.Device)
			})
			if ctx.Err() == nil {
				m.record(entry.UUID, reading, err)
			}
		})
	}
	probes.Wait()
}

func (m *Monitor) record(uuid string, reading device.Reading, problem error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := find(m.entries, uuid)
	if entry == nil {
		return
	}
	was := entry.Problem
	entry.Reading, entry.Healthy, entry.Problem = reading, problem == nil, ""
	if problem != nil {
		entry.Problem = problem.Error()
	}
	if entry.Problem != was && entry.Healthy {
		m.log.Info("a device has recovered", "device", entry.Label(), "uuid", uuid)
	} else if entry.Problem != was {
		m.log.Error("a device is unhealthy", "device", entry.Label(), "uuid", uuid, "problem", entry.Problem)
	}
}
