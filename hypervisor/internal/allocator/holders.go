package allocator

import (
	"context"
	"slices"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// checkHolders asks Nomad about the grants that a request would evict. Nomad never gives one share to two tasks that
// it wants, so if it still wants a holder's task, the request is not news that the holder has ended. It is then
// either that task's own, sent again, and gets the same grant; or it is from a task that was purged while it was
// starting, and is refused.
func (a *Allocator) checkHolders(ctx context.Context, ad *admission) (own *ledger.Grant, err error) {
	for _, holder := range a.State().Grants {
		if !ad.sharesIDsWith(holder) || !ad.nomad.StillWants(ctx, holder) {
			continue
		}
		switch {
		case holder.Nomad.Started || !slices.Equal(holder.Nomad.ShareIDs, ad.owned.Nomad.ShareIDs):
			return nil, errSuperseded
		case !a.InUse(holder) && !slices.ContainsFunc(holder.Holdings, ledger.Holding.AwaitsSlice):
			return &holder, nil
		}
	}
	return nil, nil
}
