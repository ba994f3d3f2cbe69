package placement

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/scheduler"
)

// Victim is a Nomad allocation that may be stopped to make room. All of its grants then end.
type Victim struct {
	AllocationID string
	Priority     int
}

// Eviction is a way to make room for a request.
type Eviction struct {
	// Victims is empty if the request fits already.
	Victims []Victim
	// Holdings are what the request can have once they have gone.
	Holdings []ledger.Holding
}

// Without returns the host as it will be when some allocations have ended, and their processes have exited.
func (h Host) Without(victims []Victim) Host {
	h.Grants = slices.DeleteFunc(slices.Clone(h.Grants), func(grant ledger.Grant) bool {
		return slices.ContainsFunc(victims, func(v Victim) bool { return v.owns(grant) })
	})
	return h.Drained()
}

func (v Victim) owns(grant ledger.Grant) bool {
	return grant.Nomad != nil && grant.Nomad.Task.AllocationID == v.AllocationID
}

// PlanEviction chooses which of some allocations to stop so that a request fits: those of the lowest priority that will
// do, and of those the least work. Among equals, the later in the list goes. It reports false if no choice is enough.
func (h Host) PlanEviction(ctx context.Context, r Request, victims []Victim) (Eviction, bool) {
	h = h.Drained()
	var options []clearance
	for _, account := range h.Accounts() {
		if option, ok := h.clear(account, r, victims); ok {
			options = append(options, option)
		}
	}
	slices.SortStableFunc(options, func(a, b clearance) int { return a.cost.compare(b.cost) })

	// The cheapest devices are enough, unless the hardware's rules keep them from being used together.
	for count := r.Devices; count <= len(options); count++ {
		cleared := r
		cleared.Use = nil
		for _, option := range options[:count] {
			cleared.Use = append(cleared.Use, option.uuid)
		}
		host := h.Without(victimsOf(options[:count]))
		result, err := host.Place(ctx, cleared, scheduler.ScorerOf(scheduler.CompactFirst{}))
		if err != nil {
			continue
		}
		used := slices.DeleteFunc(options[:count], func(option clearance) bool {
			return ledger.Grant{Holdings: result.Holdings}.Position(option.uuid) < 0
		})
		return Eviction{victimsOf(used), result.Holdings}, true
	}
	return Eviction{}, false
}

// clearance is the cheapest way that was found to make room on one device.
type clearance struct {
	uuid    string
	victims []resident
	cost    evictionCost
}

func victimsOf(options []clearance) (victims []Victim) {
	for _, option := range options {
		for _, r := range option.victims {
			if !slices.Contains(victims, r.Victim) {
				victims = append(victims, r.Victim)
			}
		}
	}
	return victims
}

// resident is a victim that has part of a device.
type resident struct {
	Victim
	here []ledger.Holding
	// work is its compute on all devices.
	work uint64
}

type evictionCost struct {
	highestPriority int
	work            uint64
	allocations     int
}

func costOf(victims []resident) evictionCost {
	cost := evictionCost{highestPriority: math.MinInt, allocations: len(victims)}
	for _, v := range victims {
		cost.highestPriority, cost.work = max(cost.highestPriority, v.Priority), cost.work+v.work
	}
	return cost
}

func (c evictionCost) compare(other evictionCost) int {
	return cmp.Or(cmp.Compare(c.highestPriority, other.highestPriority), cmp.Compare(c.work, other.work),
		cmp.Compare(c.allocations, other.allocations))
}

// clear finds whom to stop on one device. It starts from stopping everybody, and spares each resident without which
// there is still room, the most valuable first. That can stop two small ones where one larger is less work, so it also
// tries stopping each resident for certain.
func (h Host) clear(account Account, r Request, victims []Victim) (best clearance, ok bool) {
	residents := h.residentsOf(account.UUID, victims)
	h.Offers = []device.Offer{account.Offer}
	account = h.Without(victims).Accounts()[0]
	c := candidateFor(account, r)
	if len(candidates{c}.selection(r.Selector)) == 0 || !c.hasRoom(r) {
		return best, false
	}
	spare := func(except int) (stopped []resident) {
		spared := account
		for i, each := range residents {
			with := spared
			for _, holding := range each.here {
				with.add(holding)
			}
			if i != except && with.freeFor(r).Holds(c.need.Amount) {
				spared = with
			} else {
				stopped = append(stopped, each)
			}
		}
		return stopped
	}
	best = clearance{uuid: account.UUID, victims: spare(-1)}
	best.cost = costOf(best.victims)
	for i := range slices.Backward(residents) {
		if stopped := spare(i); costOf(stopped).compare(best.cost) < 0 {
			best.victims, best.cost = stopped, costOf(stopped)
		}
	}
	return best, true
}

// residentsOf returns the victims that are on a device, the most valuable first.
func (h Host) residentsOf(uuid string, victims []Victim) (residents []resident) {
	for _, victim := range victims {
		each := resident{Victim: victim}
		for _, grant := range h.Grants {
			if !victim.owns(grant) {
				continue
			}
			for _, holding := range grant.Holdings {
				each.work += holding.Compute
				if holding.UUID == uuid {
					each.here = append(each.here, holding)
				}
			}
		}
		if len(each.here) > 0 {
			residents = append(residents, each)
		}
	}
	slices.SortStableFunc(residents, func(a, b resident) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(b.work, a.work))
	})
	return residents
}
