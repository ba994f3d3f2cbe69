package grantdir

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// Usage is what a grant's processes report for one device.
type Usage struct {
	MemoryBytes uint64
	// Refusals counts their out-of-memory errors, and NeededBytes is their use plus the failed request at the latest.
	Refusals, NeededBytes uint64
	// Metered is the device time that they have measured, and Throttled how long their launches have waited.
	Metered, Throttled time.Duration
	// Swap is set for a swappable grant.
	Swap SwapUsage
}

// Slot is a live process's account on one device. All of it but PID is written by the tenant, and so
// is not trusted.
type Slot struct {
	Index int
	// PID is zero if the owner is not a process that the hypervisor can see.
	PID                                    int
	Bytes, VisibleCharged, VisibleCredited uint64
	Epoch                                  uint16
	// UntrackedBytes is zero unless it was written in this epoch.
	UntrackedBytes uint64
	// HasLaunched means that the process has launched work on the device through the stub.
	HasLaunched bool
}

// Usage returns the use of each of a grant's holdings by its live processes. It takes no lock.
func (r *Root) Usage(grant ledger.Grant) []Usage {
	order, file := binary.NativeEndian, r.filesOf(grant).usage.Load()
	usage := make([]Usage, len(grant.Holdings))
	for i := range usage {
		failures := read(file, deviceOffset(i), 16)
		usage[i].Refusals, usage[i].NeededBytes = order.Uint64(failures), min(order.Uint64(failures[8:]), 1<<50)
		totals := read(file, deviceOffset(len(usage))+int64(i)*deviceTimeSize, 16)
		usage[i].Metered = time.Duration(order.Uint64(totals) & math.MaxInt64)
		usage[i].Throttled = time.Duration(order.Uint64(totals[8:]) & math.MaxInt64)
		for _, slot := range liveSlots(file, i) {
			usage[i].MemoryBytes += min(slot.Bytes, 1<<50) + slot.UntrackedBytes // so that no sum overflows
		}
	}
	if grant.Swappable {
		r.addSwapUsage(grant, usage)
	}
	return usage
}

// Slots returns the accounts of a grant's live processes for the holding at a position.
func (r *Root) Slots(grant ledger.Grant, position int) []Slot {
	return liveSlots(r.filesOf(grant).usage.Load(), position)
}

// InUse reports whether any process has started CUDA under a grant and is still alive. It takes no lock.
func (r *Root) InUse(grant ledger.Grant) bool {
	return r.filesOf(grant).inUse()
}

func (f *files) inUse() bool {
	_, locked := lockOwner(f.usage.Load(), 0, maxProcesses)
	return locked || f.leased.Load()
}

// SetUntracked charges a slot with memory that its process does not know of, for as long as its epoch lasts. A tenant
// can stall it briefly.
func (r *Root) SetUntracked(ctx context.Context, grant ledger.Grant, position int, slot Slot, bytes uint64) error {
	file := r.filesOf(grant).usage.Load()
	untracked := binary.NativeEndian.AppendUint64(nil, uint64(slot.Epoch)<<untrackedBits|min(bytes, untrackedMask))
	offset := deviceOffset(position) + headerSize + int64(slot.Index)*slotSize + untrackedOffset
	return deadline.Run(ctx, &r.calls, "charge "+grant.ID, stallTimeout, func() error {
		_, err := file.WriteAt(untracked, offset)
		return withoutPath(err)
	})
}

// read gives zeros for what is missing, and so for all of a nil file. The tenant can truncate the file, which is
// why it is not mapped.
func read(file *os.File, offset int64, size int) []byte {
	data := make([]byte, size)
	_, _ = file.ReadAt(data, offset)
	return data
}

func liveSlots(file *os.File, position int) (slots []Slot) {
	order := binary.NativeEndian
	used := int(min(order.Uint32(read(file, slotsUsedOffset, 4)), maxProcesses))
	all := read(file, deviceOffset(position)+headerSize, used*slotSize)
	for index := range used {
		pid, live := lockOwner(file, int64(index), 1)
		if !live {
			continue
		}
		data := all[index*slotSize:]
		slots = append(slots, Slot{
			Index: index, PID: pid, Bytes: order.Uint64(data), Epoch: order.Uint16(data[epochOffset:]),
			VisibleCharged:  order.Uint64(data[visibleChargedOffset:]),
			VisibleCredited: order.Uint64(data[visibleCreditedOffset:]),
			HasLaunched:     order.Uint64(data[workSeenOffset:]) != 0,
			UntrackedBytes:  untrackedIn(data),
		})
	}
	return slots
}

// untrackedIn returns a slot's untracked memory, unless that was written in an earlier epoch.
func untrackedIn(slot []byte) uint64 {
	untracked := binary.NativeEndian.Uint64(slot[untrackedOffset:])
	if uint16(untracked>>untrackedBits) != binary.NativeEndian.Uint16(slot[epochOffset:]) {
		return 0
	}
	return untracked & untrackedMask
}

// lockOwner returns a live process that owns any of a range of slots. Slot n is a record lock on byte n.
func lockOwner(file *os.File, first, count int64) (pid int, found bool) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: first, Len: count}
	err := withDescriptor(file, func(fd int) error { return unix.FcntlFlock(uintptr(fd), unix.F_GETLK, &lock) })
	if err != nil || lock.Type == unix.F_UNLCK {
		return 0, false
	}
	return max(int(lock.Pid), 0), true
}

// withDescriptor keeps a file's descriptor valid during a call, though another goroutine may close the file.
func withDescriptor(file *os.File, use func(fd int) error) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = conn.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}
