package grantdir

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

var errDamaged = errors.New("the grant's limits file is damaged")

// Limits is a grant's limits file, mapped so that it can be changed under running tenants. It is
// safe for concurrent use until it is closed.
type Limits struct {
	data []byte
}

// OpenLimits maps a grant's limits file. The caller must Close it.
func (r Root) OpenLimits(grant ledger.Grant) (*Limits, error) {
	file, err := os.OpenFile(filepath.Join(r.folder(grant), limitsName), os.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer func() { _ = file.Close() }() // the mapping outlives it
	data, err := unix.Mmap(int(file.Fd()), 0, int(unsafe.Sizeof(limitsFile{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return &Limits{data}, nil
}

// Close unmaps the file.
func (l *Limits) Close() error {
	return unix.Munmap(l.data)
}

// change edits the file and counts the change. A tenant that runs as our own user on the host can
// truncate the file, and the fault that follows is an error.
func (l *Limits) change(edit func(*limitsFile)) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			if _, ok := fault.(interface{ Addr() uintptr }); !ok {
				panic(fault)
			}
			err = errDamaged
		}
	}()
	file := (*limitsFile)(unsafe.Pointer(&l.data[0]))
	if file.Magic != limitsMagic { // a plain load, whose fault can be caught under the race detector too
		return errDamaged
	}
	edit(file)
	atomic.AddUint32(&file.Changes, 1)
	return nil
}

// wake ends the sleep of the launches that are held back.
func (l *Limits) wake() {
	const futexWake = 1
	_, _, _ = unix.Syscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&l.data[changesOffset])), futexWake, math.MaxInt32)
}

// SetTurn tells the tenant what to do on the device at a position.
func (l *Limits) SetTurn(position int, mode uint8, window time.Duration) error {
	defer l.wake()
	return l.change(func(file *limitsFile) {
		atomic.StoreUint32(&file.Devices[position].Turn, uint32(mode)|uint32(window.Microseconds())<<turnWindowShift)
	})
}

// Pulse shows a tenant that is waiting for its turn that the hypervisor is alive.
func (l *Limits) Pulse() error {
	return l.change(func(*limitsFile) {})
}

// Update brings a grant's limits up to date with its record.
func (r Root) Update(grant ledger.Grant) error {
	return r.update(grant, func(*limitsFile) {})
}

func (r Root) update(grant ledger.Grant, also func(*limitsFile)) error {
	want, err := limitsOf(grant)
	if err != nil {
		return err
	}
	limits, err := r.OpenLimits(grant)
	if err != nil {
		return err
	}
	err = limits.change(func(file *limitsFile) {
		atomic.StoreUint32(&file.Frozen, want.Frozen)
		for i := range grant.Holdings {
			atomic.StoreUint64(&file.Devices[i].MemoryBytes, want.Devices[i].MemoryBytes)
			atomic.StoreUint32(&file.Devices[i].ComputeLimit, want.Devices[i].ComputeLimit)
		}
		also(file)
	})
	limits.wake()
	return errors.Join(err, limits.Close())
}

// endTurns withdraws what an earlier hypervisor has ordered.
func endTurns(file *limitsFile) {
	for i := range file.Devices {
		atomic.StoreUint32(&file.Devices[i].Turn, 0)
	}
}
