package hypervisor

import (
	"errors"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// drainTime is how long a Reserve waits for a revoked task to leave: Nomad's usual kill_timeout and
// a little more. The shares are Nomad's to give, so after that the grant is made regardless.
const drainTime = 6 * time.Second

var errDraining = errors.New("processes of an ended grant still hold the memory")

// taken sums by device what is not free: what is promised, stray slices, and the memory that is still held
// by processes whose grants have ended. It also reports whether there is any such memory.
func taken(grants []ledger.Grant, found map[string]findings) (sums map[string]device.Amount, lingering bool) {
	sums = promised(grants, found)
	live := make(map[string]bool, len(grants))
	for _, grant := range grants {
		live[grant.ID] = true
	}
	for uuid, f := range found {
		sums[uuid] = sums[uuid].Plus(f.strays)
		for _, tenant := range f.tenants {
			if slices.ContainsFunc(tenant.Grants, func(id string) bool { return live[id] }) {
				continue
			}
			for _, holder := range tenant.Holders {
				if !holder.Exited() {
					sums[uuid], lingering = sums[uuid].Plus(device.Amount{MemoryBytes: holder.Bytes}), true
				}
			}
		}
	}
	return sums, lingering
}
