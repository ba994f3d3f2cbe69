package grantdir

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// Usage is what a grant's processes report for one device.
type Usage struct {
	MemoryBytes uint64
	Refusals    uint64
	// Metered is the device time that they have measured, and Held how long their launches were held back.
	Metered, Held time.Duration
}

// Slot is a live process's account on one device. All of it but PID is the tenant's word.
type Slot struct {
	Index int
	// PID is zero if the owner is not a process that the hypervisor can see.
	PID                    int
	Bytes, SeenIn, SeenOut uint64
	Epoch                  uint16
	// LateBytes is zero unless it was written in this epoch.
	LateBytes uint64
}

// Usage returns the use of each of a grant's holdings by its live processes.
func (r Root) Usage(grant ledger.Grant) []Usage {
	usage := make([]Usage, len(grant.Holdings))
	withUsageFile(r.folder(grant), func(file *os.File) {
		for i := range usage {
			usage[i].Refusals = binary.NativeEndian.Uint64(read(file, deviceOffset(i), 8))
			totals := read(file, deviceOffset(len(usage))+int64(i)*deviceTimeSize, 16)
			usage[i].Metered = time.Duration(binary.NativeEndian.Uint64(totals) & math.MaxInt64)
			usage[i].Held = time.Duration(binary.NativeEndian.Uint64(totals[8:]) & math.MaxInt64)
			for _, slot := range liveSlots(file, i) {
				usage[i].MemoryBytes += min(slot.Bytes, 1<<50) + slot.LateBytes // so that no sum overflows
			}
		}
	})
	return usage
}

// Slots returns the accounts of a grant's live processes for the holding at a position.
func (r Root) Slots(grant ledger.Grant, position int) (slots []Slot) {
	withUsageFile(r.folder(grant), func(file *os.File) { slots = liveSlots(file, position) })
	return slots
}

// SetLate charges a slot with memory that its process knows nothing of, for as long as its epoch lasts.
func (r Root) SetLate(grant ledger.Grant, position int, slot Slot, bytes uint64) error {
	file, err := openUsage(r.folder(grant), os.O_WRONLY)
	if err != nil {
		return withoutPath(err)
	}
	late := binary.NativeEndian.AppendUint64(nil, uint64(slot.Epoch)<<lateBits|min(bytes, lateMask))
	_, err = file.WriteAt(late, deviceOffset(position)+headerSize+int64(slot.Index)*slotSize+lateOffset)
	return withoutPath(errors.Join(err, file.Close()))
}

// read gives zeros for what is missing. The tenant can truncate the file, which is why it is not mapped.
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
		slot := Slot{
			Index: index, PID: pid, Bytes: order.Uint64(data), Epoch: order.Uint16(data[epochOffset:]),
			SeenIn: order.Uint64(data[seenInOffset:]), SeenOut: order.Uint64(data[seenOutOffset:]),
		}
		if late := order.Uint64(data[lateOffset:]); uint16(late>>lateBits) == slot.Epoch {
			slot.LateBytes = late & lateMask
		}
		slots = append(slots, slot)
	}
	return slots
}

// InUse reports whether any process has started CUDA under a grant and is still alive.
func (r Root) InUse(grant ledger.Grant) bool {
	return inUse(r.folder(grant))
}

func inUse(dir string) (answer bool) {
	withUsageFile(dir, func(file *os.File) { _, answer = lockOwner(file, 0, maxProcesses) })
	return answer
}

func openUsage(dir string, mode int) (*os.File, error) {
	// O_NONBLOCK keeps a lease that the tenant has taken on the file from holding up the open.
	return os.OpenFile(filepath.Join(dir, usageName), mode|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
}

func withUsageFile(dir string, use func(*os.File)) {
	if file, err := openUsage(dir, os.O_RDONLY); err == nil {
		use(file)
		_ = file.Close() // it was only read
	}
}

// lockOwner returns a live process that owns any of a range of slots.
func lockOwner(file *os.File, first, count int64) (pid int, found bool) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: first, Len: count}
	if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return 0, false
	}
	return max(int(lock.Pid), 0), true
}
