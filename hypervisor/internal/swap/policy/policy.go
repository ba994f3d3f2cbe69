// Package policy decides how much of a swap region each swappable tenant may have on the device. It is pure: it does
// no I/O and reads no clock.
//
// It keeps the first of three invariants, and relies on admission for the other two:
//
//  1. The claims on a device fit its swap region. A limit is lowered first, and the room goes to another tenant only
//     once a later reading shows that it is free.
//  2. Any tenant's limit, plus all the others' unswappable memory, fits the region. So each can be swapped in.
//  3. All limits together fit swapMemory. So each can be swapped out.
package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
)

// growthStep is how far ahead of a growing tenant its resident limit is kept, where there is room.
const growthStep = 256 << 20

// Table has what the policy remembers between decisions. The zero value is ready for use.
type Table struct {
	histories map[string]*history
	meter     meter
}

// Decision is the outcome for one tenant.
type Decision struct {
	// Orders go with its holdings.
	Orders []Orders
	// Oversubscribed means that it may have to be swapped out.
	Oversubscribed bool
	// Short means that it is waiting for room, and Owing that it has yet to give some up.
	Short, Owing bool
	// Stuck means that it has been owing for too long, so others are swapped out in its place.
	Stuck bool
}

// member is a tenant during one decision. The holdings have the orders as decided so far.
type member struct {
	Tenant
	*history
	// claims go with the holdings. They count a raised limit at once, and a lowered one not yet.
	claims []uint64
}

// isGivingWay reports whether it has been told to give up room that no other tenant can have yet. That includes room
// which it does not use, and so has given up by the next decision.
func (m *member) isGivingWay() bool {
	for at, h := range m.Holdings {
		if m.claims[at] > h.allowedRoom() {
			return true
		}
	}
	return false
}

// round is one decision.
type round struct {
	now     time.Time
	regions map[string]uint64
	members []*member
	// promised is the part of what is owed on each device that a waiter counts on.
	promised map[string]uint64
}

// Decide returns a decision for each tenant. The regions have each device's size in bytes. After any change of
// orders the caller must carry it out, read the tenants again, and call Decide again.
func (t *Table) Decide(now time.Time, regions map[string]uint64, tenants []Tenant) []Decision {
	r := &round{now: now, regions: regions, promised: map[string]uint64{}}
	histories := make(map[string]*history, len(tenants))
	for _, tenant := range tenants {
		tenant.Holdings = slices.Clone(tenant.Holdings)
		m := &member{Tenant: tenant, history: cmp.Or(t.histories[tenant.ID], &history{})}
		for _, h := range m.Holdings {
			m.claims = append(m.claims, h.Claim())
		}
		t.meter.add(m.observe(now), m.Holdings)
		histories[tenant.ID], r.members = m.history, append(r.members, m)
	}
	t.histories = histories

	r.swapOutOnRequest()
	waiters := r.rankWaiters()
	r.relieveOverfull()
	r.serve(waiters)
	r.handOutSpare(waiters)

	decisions := make([]Decision, len(r.members))
	for i, m := range r.members {
		decisions[i] = Decision{Short: m.isShort(), Owing: m.owed() > 0, Stuck: m.isStuck(now)}
		for _, h := range m.Holdings {
			decisions[i].Orders = append(decisions[i].Orders, h.Orders)
			decisions[i].Oversubscribed = decisions[i].Oversubscribed || r.isOversubscribed(h.Device)
		}
	}
	return decisions
}

// each visits the holdings of a device.
func (r *round) each(device string, visit func(m *member, h *Holding, claim uint64)) {
	for _, m := range r.members {
		for i := range m.Holdings {
			if m.Holdings[i].Device == device {
				visit(m, &m.Holdings[i], m.claims[i])
			}
		}
	}
}

func (r *round) claimed(device string) (sum uint64) {
	r.each(device, func(_ *member, _ *Holding, claim uint64) { sum += claim })
	return sum
}

func (r *round) free(device string) uint64 { return minus(r.regions[device], r.claimed(device)) }

// coming returns the room that tenants other than one are about to give up.
func (r *round) coming(device string, except *member) (sum uint64) {
	r.each(device, func(m *member, h *Holding, claim uint64) {
		if m != except && !m.isStuck(r.now) {
			sum += minus(claim, h.allowedRoom())
		}
	})
	return sum
}

func (r *round) isOversubscribed(device string) bool {
	var sum uint64
	r.each(device, func(_ *member, h *Holding, claim uint64) { sum += max(h.ceiling(), claim) })
	return sum > r.regions[device]
}

func (r *round) swapOutOnRequest() {
	for _, m := range r.members {
		for i := 0; m.SwapOut && i < len(m.Holdings); i++ {
			m.Holdings[i].Orders.Resident = 0
		}
	}
}

// rankWaiters puts first those that are being swapped in, and then those that grow during their time slice, since
// either would otherwise be swapped out for the tenant that it has just replaced.
func (r *round) rankWaiters() (waiters []*member) {
	for _, m := range r.members {
		if m.isShort() {
			waiters = append(waiters, m)
		}
	}
	const growing, swappingIn = 1, 2
	stage := map[*member]int{}
	for _, m := range waiters {
		var contending device.QoS
		for _, other := range waiters {
			if other.sharesDeviceWith(&m.Tenant) {
				contending = max(contending, other.QoS.Level())
			}
		}
		if m.exchange.isUnderWay() {
			stage[m] = swappingIn
		} else if m.hasSlice(r.now, contending) {
			stage[m] = growing
		}
	}
	slices.SortStableFunc(waiters, func(a, b *member) int {
		return cmp.Or(cmp.Compare(stage[b], stage[a]), a.exchange.began.Compare(b.exchange.began),
			cmp.Compare(b.urgency(r.now), a.urgency(r.now)), a.waitingSince.Compare(b.waitingSince))
	})
	return waiters
}

// relieveOverfull deals with memory that no order has allowed, which only the driver or a resize can take.
func (r *round) relieveOverfull() {
	for device, size := range r.regions {
		excess := minus(r.claimed(device), size)
		r.promised[device] = excess
		r.reclaim(r.offers(device, r.members, anyTenant), minus(excess, r.coming(device, nil)))
	}
}

// serve makes room for each waiter that can have all that it needs. One that cannot is given nothing, since room
// that is held in part serves nobody.
func (r *round) serve(waiters []*member) {
	var served, queued []*member // the earlier waiters that are getting room, and those that wait for a time slice
	for _, w := range waiters {
		contends := func(other *member) bool { return other.sharesDeviceWith(&w.Tenant) }
		if w.isGivingWay() && !w.CannotLeave && slices.ContainsFunc(waiters[:slices.Index(waiters, w)], contends) {
			continue // to serve it would be to take that room back from one of those
		}
		others := slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool {
			return m == w || slices.Contains(served, m)
		})
		// A tenant may pass one that waits for a time slice, if it disturbs no busy tenant and gets none of its own.
		passes := slices.ContainsFunc(queued, contends)
		eligible := r.victimsFor(w, passes)
		switch {
		case r.canMakeRoom(w, others, eligible):
			w.beginExchange(r.now, passes)
			r.makeRoom(w, others, eligible)
			served = append(served, w)
		case r.canMakeRoom(w, append(others, served...), anyTenant):
			w.exchange = exchange{}
			queued = append(queued, w)
		default:
			w.exchange = exchange{} // a stuck tenant is in its way, and it must not be in that of others
		}
	}
}

// shortfall returns what must still be taken from others for a waiter's holding.
func (r *round) shortfall(w *member, at int) uint64 {
	h := w.Holdings[at]
	available := w.claims[at] + r.free(h.Device) + minus(r.coming(h.Device, w), r.promised[h.Device])
	return minus(w.needed(h), available)
}

func (r *round) canMakeRoom(w *member, others []*member, eligible eligibility) bool {
	for at, h := range w.Holdings {
		shortfall := r.shortfall(w, at)
		for _, o := range r.offers(h.Device, others, eligible) {
			shortfall = minus(shortfall, o.bytes)
		}
		if shortfall > 0 {
			return false
		}
	}
	return true
}

// makeRoom also passes on what is free already, so that a swap-in overlaps the swap-out that makes room for it.
func (r *round) makeRoom(w *member, others []*member, eligible eligibility) {
	for at, h := range w.Holdings {
		r.reclaim(r.offers(h.Device, others, eligible), r.shortfall(w, at))
		r.raise(w, at, w.needed(h))
		r.promised[h.Device] += minus(w.needed(h), w.claims[at])
	}
}

// raise gives a holding as much of some room as is free, with its unswappable part first.
func (r *round) raise(m *member, at int, room uint64) {
	h := &m.Holdings[at]
	available := m.claims[at] + r.free(h.Device)
	raised := *h
	raised.Orders.Unswappable = max(h.Orders.Unswappable, h.Reserved)
	if raised.Claim() > available {
		return
	}
	raised.limitRoomTo(min(room, available))
	h.Orders = Orders{max(raised.Orders.Resident, h.Orders.Resident), raised.Orders.Unswappable}
	m.claims[at] = max(m.claims[at], h.Claim())
}

// handOutSpare gives away the room that no waiter needs, so that few calls have to ask. Where the limits fit the
// region, that leaves each tenant its whole limit. Elsewhere it also calls off the swap-outs that are no longer needed.
func (r *round) handOutSpare(waiters []*member) {
	for _, m := range r.members {
		for at, h := range m.Holdings {
			needsIt := func(w *member) bool { return w.isShort() && w.on(h.Device) != nil }
			isOverfull := r.claimed(h.Device) > r.regions[h.Device]
			if m.SwapOut || m.Ended || isOverfull || slices.ContainsFunc(waiters, needsIt) {
				continue
			}
			h.Orders.Unswappable = max(h.Orders.Unswappable, h.Reserved)
			switch {
			case !r.isOversubscribed(h.Device):
				r.raise(m, at, h.ceiling())
			case slices.Contains(waiters, m):
				r.raise(m, at, h.roomWith(h.Swappable+growthStep))
			default:
				r.raise(m, at, h.roomWith(h.Resident))
			}
		}
	}
}
