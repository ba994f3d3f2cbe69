package hypervisor

import (
	"errors"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// newsTime is ample for the end of a task to come through Nomad's API.
const newsTime = time.Second

// resolveShares has a request for share IDs use their device. A pool's IDs are only a count, so
// there it becomes a request for that much of any of the pool's devices. Whole devices' IDs each
// name one.
func (all deviceList) resolveShares(r api.Request) (api.Request, error) {
	if len(r.ShareIDs) == 0 {
		return r, nil
	}
	at := slices.IndexFunc(all, func(c candidate) bool { return c.HasShareIDs(r.ShareIDs[:1]) })
	if at < 0 {
		return r, unknownShare(r.ShareIDs[0])
	}
	first := all[at]
	r.Selector = api.Selector{NoUse: r.NoUse, Use: all.uuids(func(c candidate) bool {
		return c.UUID == first.UUID || first.Pool != "" && c.Pool == first.Pool || first.Whole && slices.Contains(r.ShareIDs, c.UUID)
	})}
	unknown := slices.Clone(r.ShareIDs)
	for _, c := range all.selection(api.Selector{Use: r.Use}) {
		unknown = c.OtherShareIDs(unknown)
	}
	if len(unknown) > 0 {
		return r, unknownShare(unknown[0])
	}
	if first.Pool != "" || first.Whole {
		r.Devices, r.Shares = first.Spread(len(r.ShareIDs))
		r.ShareIDs = nil
	}
	if r.Devices > grantdir.MaxDevices {
		return r, api.ErrInvalid.Errorf("the count comes to %d devices, and one device block can have %d", r.Devices, grantdir.MaxDevices)
	}
	return r, nil
}

func unknownShare(id string) error {
	return api.ErrNotFound.Errorf("no device of this host has the shares %.40q and the rest; its devices or sharing rules have changed", id)
}

// awaitsNews reports whether a refusal of a pool's shares may be out of date. Nomad can start a task
// in the room that another has left, under other IDs, just before we hear of that one's end. The
// caller holds h.mu.
func (h *Hypervisor) awaitsNews(grant *ledger.Grant, r api.Request, refusal error, patience time.Time) bool {
	pooled := grant.Nomad != nil && len(r.ShareIDs) == 0
	return pooled && h.nomadError == nil && errors.Is(refusal, api.ErrNoRoom) && time.Until(patience) > drainTime-newsTime
}
