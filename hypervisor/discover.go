package hypervisor

import (
	"context"
	"log/slog"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
)

// Discover returns what a hypervisor with these vendors and this policy would offer, and what it would warn of. It
// needs no state and changes nothing.
func Discover(
	ctx context.Context, vendors []device.Vendor, policy device.Policy,
) (offers []device.Offer, warnings []string, err error) {
	devices := inventory.New(vendors, policy, slog.New(slog.DiscardHandler))
	if err := devices.Scan(ctx, inventory.OffersOnly); err != nil {
		return nil, nil, err
	}
	devices.Probe(ctx)
	found := devices.Snapshot()
	return found.Devices.Offers(), found.Warnings, ctx.Err()
}

// RunningTenants returns the pids of the processes that show signs of a grant, by the grant's ID. It needs no
// hypervisor, socket or state directory, and sees only what its user may see in /proc.
func RunningTenants() (map[string][]int, error) {
	return grantdir.TracedProcesses()
}
