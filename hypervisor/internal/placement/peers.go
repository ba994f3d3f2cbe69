package placement

import (
	"cmp"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// company is how a device stands with a request's peers.
type company struct {
	// siblings and replicas count the grants of those peers on the device.
	siblings, replicas int
	// fitsRest means that it has room for the request together with the siblings that have no grant yet.
	fitsRest bool
}

// compare puts the better device first. Keeping an allocation together comes before keeping replicas apart, since an
// allocation on two devices fails with either.
func (c company) compare(other company) int {
	lacks := func(has bool) int {
		if has {
			return 0
		}
		return 1
	}
	return cmp.Or(
		cmp.Compare(lacks(c.siblings > 0), lacks(other.siblings > 0)),
		cmp.Compare(lacks(c.fitsRest), lacks(other.fitsRest)),
		cmp.Compare(c.replicas, other.replicas),
	)
}

// withPeers keeps the peers that matter to a request whose devices have been selected. The hypervisor has a choice only
// in a pool, and a request for several devices takes over half of each.
func (r Request) withPeers(peers api.Peers, offers []device.Offer) Request {
	pool := slices.DeleteFunc(slices.Clone(offers), func(offer device.Offer) bool {
		return offer.Pool == "" || !slices.Contains(r.Use, offer.UUID)
	})
	if len(pool) == 0 || r.Devices > 1 {
		return r
	}
	r.Peers.Replicas = peers.Replicas
	for _, sibling := range peers.Siblings {
		inPool := hasShareID(sibling.ShareID)
		if sibling.Count > 0 && sibling.Count <= pool[0].Shares && slices.ContainsFunc(pool, inPool) {
			r.Peers.Siblings = append(r.Peers.Siblings, sibling)
		}
	}
	return r
}

func (r Request) hasPeers() bool { return len(r.Peers.Siblings)+len(r.Peers.Replicas) > 0 }

// findCompany fills in each device's company. It knows a peer's grant by its share IDs, because an allocation's tasks
// start at the same moment, and before their grants have names.
func (all candidates) findCompany(r Request, grants []ledger.Grant) {
	if !r.hasPeers() {
		return
	}
	granted := map[api.Block]ledger.Grant{}
	for _, grant := range grants {
		if n := grant.Nomad; n != nil && len(n.ShareIDs) > 0 {
			granted[api.Block{ShareID: n.ShareIDs[0], Count: len(n.ShareIDs)}] = grant
		}
	}
	for i := range all {
		c := &all[i]
		rest := c.need.Amount
		for _, sibling := range r.Peers.Siblings {
			if grant, ok := granted[sibling]; !ok {
				fit, _ := Request{Shares: sibling.Count, Devices: 1}.on(c.Offer) // a bad count will get nothing
				rest = rest.Plus(fit.Amount)
			} else if grant.Position(c.UUID) >= 0 {
				c.company.siblings++
			}
		}
		c.company.fitsRest = c.free.Holds(rest)
		if c.Swappable { // each sibling has a grant of its own, so together they may exceed the region
			c.company.fitsRest = c.region.ungranted().Holds(rest)
		}
		for _, replica := range r.Peers.Replicas {
			if granted[replica].Position(c.UUID) >= 0 {
				c.company.replicas++
			}
		}
	}
}

// inBestCompany returns those of the devices with room that suit the request's peers best, for the strategy to choose
// from. It returns none if the request has no peers.
func (all candidates) inBestCompany(r Request) candidates {
	withRoom := all.where(func(c candidate) bool { return r.hasPeers() && c.hasRoom(r) })
	if len(withRoom) == 0 {
		return nil
	}
	best := slices.MinFunc(withRoom, func(a, b candidate) int { return a.company.compare(b.company) })
	return withRoom.where(func(c candidate) bool { return c.company.compare(best.company) == 0 })
}
