// Package monitor keeps a current picture of a host's devices, so that nothing else calls a
// vendor's library.
package monitor

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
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
	sockets  []string // those of the driver's daemons that existed when Edits were made
}

// Monitor is safe for concurrent use, with at most one Probe at a time.
type Monitor struct {
	log    *slog.Logger
	calls  deadline.Calls
	nested process.Survey
	counts sync.Map // of *count, by UUID

	scanning chan struct{} // held for a scan, and to use the next two
	vendors  []device.Vendor
	policy   device.Policy

	mu       sync.Mutex
	entries  []Entry
	warnings []string
	cordons  map[string]string
	closed   string // a cordon on every device, if not empty
}

// New returns a monitor that knows no devices until its first Scan.
func New(vendors []device.Vendor, policy device.Policy, log *slog.Logger) *Monitor {
	return &Monitor{vendors: vendors, policy: policy, log: log, scanning: make(chan struct{}, 1)}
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

func find(entries []Entry, uuid string) *Entry {
	if at := slices.IndexFunc(entries, func(e Entry) bool { return e.UUID == uuid }); at >= 0 {
		return &entries[at]
	}
	return nil
}

// Probe reads the health and load of every device.
func (m *Monitor) Probe(ctx context.Context) {
	var probes sync.WaitGroup
	for _, entry := range m.Entries() {
		probes.Go(func() {
			reading, err := deadline.Within(ctx, &m.calls, "probe "+entry.UUID, probeLimit, func() (device.Reading, error) {
				reading, err := entry.vendor.Probe(entry.Device)
				if vendor, ok := entry.vendor.(device.Detailer); ok && entry.Whole && err == nil {
					reading.Details = vendor.Details(entry.Device)
				}
				return reading, err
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
