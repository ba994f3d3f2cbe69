package policy

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
)

// Tenant is a swappable grant, as it stands at one moment.
type Tenant struct {
	ID  string
	QoS device.QoS
	// Frozen means that its launches are paused, and Ended that only its last processes are left.
	Frozen, Ended bool
	// Waiting means that it needs all of its memory on its devices. With WantsLimit it needs its whole limit.
	Waiting, WantsLimit bool
	// SwapOut means that it must leave its devices, whether or not another tenant needs the room.
	SwapOut bool
	// CannotLeave means that it will give up no room before its own blocked calls have returned.
	CannotLeave bool
	// IdleFor is zero while it has work.
	IdleFor time.Duration
	// Copied means that it can be swapped out with no copy.
	Copied bool
	// HostBytes is the size of its host images. Their growth shows that it is getting ready to be swapped out.
	HostBytes uint64
	Holdings  []Holding
}

// Holding is a tenant's memory on one device, in bytes.
type Holding struct {
	Device string
	// Limit is the memory limit, and Reserved the part of it that the ledger keeps for unswappable memory.
	Limit, Reserved uint64
	// Swappable includes an allocation that is waiting, and Resident is the part of it that is on the device.
	Swappable, Resident, Unswappable uint64
	// Floor is what the tenant counts as having in any case, such as for a process that is still exiting.
	Floor uint64
	// Orders are those that the tenant had before its figures were read.
	Orders Orders
}

// Orders say how much a tenant may have on a device.
type Orders struct {
	// Resident is the resident limit. There is none if it reaches the memory limit.
	Resident    uint64
	Unswappable uint64
}

// Claim returns the most that the tenant has, or could take without asking. The claims on a device never add up to
// more than its swap region by any order of the policy.
func (h Holding) Claim() uint64 {
	return max(h.allowedRoom(), h.roomWith(h.Resident), h.Floor)
}

// ceiling is the most that the tenant can come to have. It is over the limit only after a resize, or by what the
// driver has taken.
func (h Holding) ceiling() uint64 { return max(h.Limit, h.Unswappable+h.Swappable) }

// keptRoom is the room for unswappable memory, which the tenant never gives up.
func (h Holding) keptRoom() uint64 { return max(h.Orders.Unswappable, h.Unswappable) }

// roomWith returns the room that the tenant takes with that much of its swappable memory resident.
func (h Holding) roomWith(resident uint64) uint64 { return min(h.ceiling(), h.keptRoom()+resident) }

// allowedRoom returns the claim as it will be once the tenant has obeyed its orders.
func (h Holding) allowedRoom() uint64 {
	if h.Orders.Resident >= h.Limit && h.Limit > 0 {
		return h.ceiling()
	}
	return h.roomWith(h.Orders.Resident)
}

// owed returns what the tenant has been told to give up, and has not yet.
func (h Holding) owed() uint64 { return h.Claim() - h.allowedRoom() }

// slack returns the room that the tenant may use and does not.
func (h Holding) slack() uint64 { return minus(h.allowedRoom(), h.roomWith(h.Resident)) }

// reclaimable returns what the tenant could still be told to give up.
func (h Holding) reclaimable() uint64 { return h.allowedRoom() - h.roomWith(0) }

// limitRoomTo sets the resident limit to what some room comes to.
func (h *Holding) limitRoomTo(room uint64) {
	h.Orders.Resident = h.Limit
	if room < h.ceiling() {
		h.Orders.Resident = min(minus(room, h.keptRoom()), minus(h.Limit, 1))
	}
}

// needed returns the room that a blocked call of the tenant needs.
func (t *Tenant) needed(h Holding) uint64 {
	if t.WantsLimit {
		return h.ceiling()
	}
	h.Orders.Unswappable = max(h.Orders.Unswappable, h.Reserved)
	return h.roomWith(h.Swappable)
}

// isShort reports whether the tenant is waiting for other orders.
func (t *Tenant) isShort() bool {
	return t.Waiting && !t.SwapOut && slices.ContainsFunc(t.Holdings, func(h Holding) bool {
		neededLimit := min(h.Swappable, h.Limit)
		if t.WantsLimit {
			neededLimit = h.Limit
		}
		lacksRoom, lacksUnswappable := h.allowedRoom() < t.needed(h), h.Orders.Unswappable < h.Reserved
		return lacksRoom || lacksUnswappable || h.Orders.Resident < neededLimit
	})
}

// isEntering reports whether the tenant has the orders that it was waiting for, and has yet to use them.
func (t *Tenant) isEntering() bool { return t.Waiting && !t.SwapOut && !t.isShort() }

func (t *Tenant) owed() (bytes uint64) {
	for _, h := range t.Holdings {
		bytes += h.owed()
	}
	return bytes
}

// on returns the tenant's holding of a device, or nil.
func (t *Tenant) on(device string) *Holding {
	for i := range t.Holdings {
		if t.Holdings[i].Device == device {
			return &t.Holdings[i]
		}
	}
	return nil
}

func (t *Tenant) sharesDeviceWith(other *Tenant) bool {
	return slices.ContainsFunc(t.Holdings, func(h Holding) bool { return other.on(h.Device) != nil })
}

func minus(a, b uint64) uint64 { return a - min(a, b) }
