package monitor

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
)

// daemonVendor is a vendor whose driver has daemons, which start and stop at any time.
type daemonVendor interface {
	DaemonSockets() []string
}

// prepare gives an entry its edits. Finding a driver's files is slow, so the old entry's serve while they hold.
func (m *Monitor) prepare(ctx context.Context, entry, old *Entry, afresh bool) error {
	vendor, d := entry.vendor, entry.Device
	if daemons, ok := vendor.(daemonVendor); ok {
		entry.sockets = slices.DeleteFunc(daemons.DaemonSockets(), isMissing)
	}
	if old != nil && !afresh && old.holdsFor(*entry) {
		entry.Edits, entry.prepared = old.Edits, true
		return nil
	}
	var err error
	entry.Edits, err = deadline.Within(ctx, &m.calls, "prepare "+d.UUID, discoverLimit, func() (device.Edits, error) {
		return vendor.Prepare(d)
	})
	entry.prepared = err == nil
	if err != nil {
		return fmt.Errorf("%s may not work in isolated tasks: %w", d, err)
	}
	return nil
}

// holdsFor reports whether an entry's edits are still right for the device as a later scan found it.
func (e Entry) holdsFor(later Entry) bool {
	lost := func(mount device.Mount) bool { return isMissing(mount.HostPath) }
	return e.prepared && e.DriverVersion == later.DriverVersion && e.Index == later.Index &&
		slices.Equal(e.sockets, later.sockets) && !slices.ContainsFunc(e.Edits.Mounts, lost)
}

// CurrentEdits returns Edits without the sockets of daemons that have stopped since the last scan. A tenant
// can do without them, but cannot start with a mount of nothing.
func (e Entry) CurrentEdits() device.Edits {
	edits := e.Edits
	daemons, ok := e.vendor.(daemonVendor)
	if !ok {
		return edits
	}
	sockets := daemons.DaemonSockets()
	edits.Mounts = slices.DeleteFunc(slices.Clone(edits.Mounts), func(mount device.Mount) bool {
		return slices.Contains(sockets, mount.HostPath) && isMissing(mount.HostPath)
	})
	return edits
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return err != nil
}
