package status

import (
	"fmt"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// Reservation returns the answer to a request for a grant.
func Reservation(r allocator.Reservation, devices inventory.Devices) api.Reservation {
	return api.Reservation{Grant: Grant(r.Grant, devices), Granted: roundedTo(r.Grant, devices), Edits: r.Edits}
}

// roundedTo says what a request was rounded to on the devices that have fixed sizes.
func roundedTo(grant ledger.Grant, devices inventory.Devices) string {
	var parts []string
	for _, d := range devices {
		at := grant.Position(d.UUID)
		if at < 0 || grant.Holdings[at].Size == nil {
			continue
		}
		holding, part := grant.Holdings[at], "all"
		if holding.Slice != nil {
			part = fmt.Sprintf("slice %d (%s, %.3g%% compute)",
				holding.Slice.ID, holding.Size, holding.ComputePercent())
		}
		parts = append(parts, fmt.Sprintf("%s of %s", part, d.Device))
	}
	return strings.Join(parts, ", ")
}

// Provision returns what a container gets for its grants, whose edits these are.
func Provision(grants []ledger.Grant, edits device.Edits, devices inventory.Devices) api.Provision {
	provision := api.Provision{Edits: edits, Withheld: devices.NodesOutside(edits.Nodes)}
	for _, grant := range grants {
		grant.Container = nil // drop the previous container's warnings
		provision.Warnings = append(provision.Warnings, Grant(grant, devices).Warnings...)
	}
	return provision
}
