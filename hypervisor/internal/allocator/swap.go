package allocator

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
)

// ReserveUnswappable raises the unswappable memory of one of a grant's holdings to bytes, or to its limit if that is
// less. It never lowers it. The change is on disk before the tenant sees it. The error is [api.ErrNoRoom] if another
// grant could then no longer be swapped in.
func (a *Allocator) ReserveUnswappable(id string, position int, bytes uint64) error {
	a.Reap() // a tenant that has exited keeps nothing
	return a.commit(func(state *ledger.State) (change, error) {
		before, ok := state.Find(id)
		if !ok {
			return change{}, api.ErrNotFound.Errorf("grant %.40q has ended", id)
		}
		grant := before.Clone()
		// An unmanaged process may be gone in a moment, and is no reason to fail a running tenant.
		err := a.host(state, nil).Keeping(a.promises.Promised(nil)).ReserveUnswappable(&grant, position, bytes)
		if err != nil || grant.Holdings[position].Swap == before.Holdings[position].Swap {
			return change{}, err
		}
		return change{update: []ledger.Grant{grant}, durability: saveFirst}, nil
	})
}

// markSwappable marks the tenants on a device whose memory is in its swap region, also after their grants have ended.
func markSwappable(tenants []placement.TenantUse, state *ledger.State) {
	for _, grant := range state.Known(time.Now()) {
		if !grant.Swappable {
			continue
		}
		for i := range tenants {
			tenants[i].Swappable = tenants[i].Swappable || slices.Contains(tenants[i].Grants, grant.ID)
		}
	}
}

// checkSwappableAlone refuses a tenant that has a swappable grant among others, which its stub would refuse later.
func checkSwappableAlone(grants []ledger.Grant) error {
	at := slices.IndexFunc(grants, func(g ledger.Grant) bool { return g.Swappable })
	if at < 0 || len(grants) == 1 {
		return nil
	}
	return api.ErrInvalid.Errorf("grant %s is swappable, so it must be the container's only grant, but the container "+
		"has %d; give the task one device block", grants[at].ID, len(grants))
}
