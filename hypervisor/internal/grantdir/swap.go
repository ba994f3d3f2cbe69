package grantdir

import (
	"encoding/binary"
	"math"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// This file mirrors stub/core/swap_format.h, which adds a section to each file of a swappable grant.

const (
	swapOversubscribed = 1

	processCopied       = 1
	processHoldsLimit   = 2
	processUnpinned     = 4
	processWantsLimit   = 8
	processSwappingIn   = 16
	processDirectAccess = 32

	// maxClaimedBytes bounds each figure that a tenant writes, so that no sum overflows.
	maxClaimedBytes = 1 << 50
)

// swapLimits follows the limitsFile of a swappable grant.
type swapLimits struct {
	Flags, SwapInOrder uint32
	_                  [56]byte
	Devices            [MaxDevices]ResidentLimits
}

// ResidentLimits say how much a swappable tenant may have on one device now.
type ResidentLimits struct {
	// Swappable is the resident limit. There is none if it reaches the memory limit.
	Swappable, Unswappable uint64
	// Refused, unless it is zero, is an amount of unswappable memory that the tenant has asked for and cannot have.
	Refused uint64
	_       uint64
}

// swapUsageHeader follows the compute accounts of a swappable grant, and the swapSlots of each device follow it.
type swapUsageHeader struct {
	Totals    swapTotals
	Processes [maxProcesses]swapProcess
}

type swapTotals struct {
	SwapIns, SwapOuts, CopiedIn, CopiedOut, WaitNS uint64
	_                                              [24]byte
}

type swapProcess struct {
	WaitingAt, IdleSince uint64
	Flags                uint32
	Problem              SwapProblem
	_                    uint64
}

type swapSlot struct {
	Swappable, Resident, Unswappable, WantedUnswappable uint64
}

// SwapProblem is why a process could not do its last swap.
type SwapProblem uint32

// The problems. Zero is none.
const (
	ProblemBusy SwapProblem = iota + 1
	ProblemNoHostMemory
	ProblemCopyFailed
	ProblemGPUFull
)

// SwapUsage is what a swappable grant's processes report for one device.
type SwapUsage struct {
	// SwappedBytes is the part of the memory in use that is not on the device. UnswappableBytes cannot leave it.
	SwappedBytes, UnswappableBytes uint64
	// The totals are of the whole grant, and so are the same for each of its devices.
	SwapIns, SwapOuts             uint64
	CopiedInBytes, CopiedOutBytes uint64
	// Waited is how long its processes have had a call blocked.
	Waited time.Duration
}

// SwapProcess is what a live process of a swappable grant says of itself. All but PID is written by the tenant.
type SwapProcess struct {
	// PID is zero if the hypervisor cannot see the process.
	PID int
	// WaitingAt is refreshed while a call is blocked, and IdleSince is set while it has no work. Both are times of the
	// host's CLOCK_MONOTONIC, or zero.
	WaitingAt, IdleSince time.Duration
	// Copied means that its host image has all of its swappable memory.
	Copied bool
	// HoldsLimit means that it cannot be interrupted, and may allocate up to the memory limit meanwhile.
	// WantsLimit means that a call is blocked until it can.
	HoldsLimit, WantsLimit bool
	// SwappingIn means that some of its resident memory is still being copied.
	SwappingIn bool
	// Unpinned means that the driver has refused to pin its host image.
	Unpinned bool
	// DirectAccess means that it uses something that reaches its memory past the stub, so none can be swapped out.
	DirectAccess bool
	Problem      SwapProblem
	// Devices go with the grant's holdings.
	Devices []SwapMemory
}

// SwapMemory is a process's memory on one device, in bytes.
type SwapMemory struct {
	// Swappable includes an allocation that is waiting. Resident is the part of it that is on the device.
	Swappable, Resident uint64
	Unswappable         uint64
	// WantedUnswappable is the grant's total that a blocked call needs, or zero.
	WantedUnswappable uint64
}

func swapUsageSize(devices int) int64 {
	return int64(unsafe.Sizeof(swapUsageHeader{}) + uintptr(devices)*maxProcesses*unsafe.Sizeof(swapSlot{}))
}

// readAs gives zeros for what the file lacks.
func readAs[T any](file *os.File, offset int64) (value T) {
	data := read(file, offset, int(unsafe.Sizeof(value)))
	_, _ = binary.Decode(data, binary.NativeEndian, &value) // the size is right
	return value
}

// SwapProcesses returns the live processes of a swappable grant. It takes no lock.
func (r *Root) SwapProcesses(grant ledger.Grant) (processes []SwapProcess) {
	file := r.filesOf(grant).usage.Load()
	for _, slot := range liveSlots(file, 0) {
		processes = append(processes, readSwapProcess(file, slot, len(grant.Holdings)))
	}
	return processes
}

// readSwapProcess reads the flags before and after the counts, so that it misses none under which the counts changed.
func readSwapProcess(file *os.File, slot Slot, devices int) SwapProcess {
	section := usageSize(devices)
	own := section + int64(unsafe.Sizeof(swapTotals{})) + int64(slot.Index)*int64(unsafe.Sizeof(swapProcess{}))
	before := readAs[swapProcess](file, own)
	memory := make([]SwapMemory, devices)
	for position := range memory {
		counts := readAs[swapSlot](file,
			section+swapUsageSize(position)+int64(slot.Index)*int64(unsafe.Sizeof(swapSlot{})))
		account := read(file, deviceOffset(position)+headerSize+int64(slot.Index)*slotSize, slotSize)
		memory[position] = SwapMemory{
			Swappable:         min(max(counts.Swappable, counts.Resident), maxClaimedBytes),
			Resident:          min(counts.Resident, maxClaimedBytes),
			Unswappable:       min(counts.Unswappable, maxClaimedBytes) + untrackedIn(account),
			WantedUnswappable: min(counts.WantedUnswappable, maxClaimedBytes),
		}
	}
	p := readAs[swapProcess](file, own)
	has := func(flag uint32) bool { return (before.Flags|p.Flags)&flag != 0 }
	return SwapProcess{
		PID: slot.PID, Problem: p.Problem, Devices: memory,
		WaitingAt: time.Duration(p.WaitingAt & math.MaxInt64), IdleSince: time.Duration(p.IdleSince & math.MaxInt64),
		Copied: has(processCopied), HoldsLimit: has(processHoldsLimit), WantsLimit: has(processWantsLimit),
		SwappingIn: has(processSwappingIn), Unpinned: has(processUnpinned), DirectAccess: has(processDirectAccess),
	}
}

// addSwapUsage fills in the Swap of each holding's usage.
func (r *Root) addSwapUsage(grant ledger.Grant, usage []Usage) {
	totals := readAs[swapTotals](r.filesOf(grant).usage.Load(), usageSize(len(usage)))
	processes := r.SwapProcesses(grant)
	for i := range usage {
		swap := SwapUsage{
			SwapIns: totals.SwapIns, SwapOuts: totals.SwapOuts, Waited: time.Duration(totals.WaitNS & math.MaxInt64),
			CopiedInBytes: totals.CopiedIn, CopiedOutBytes: totals.CopiedOut,
		}
		for _, process := range processes {
			swap.SwappedBytes += process.Devices[i].Swappable - process.Devices[i].Resident
			swap.UnswappableBytes += process.Devices[i].Unswappable
		}
		// The figures were read at different moments.
		swap.SwappedBytes = min(swap.SwappedBytes, usage[i].MemoryBytes)
		swap.UnswappableBytes = min(swap.UnswappableBytes, usage[i].MemoryBytes-swap.SwappedBytes)
		usage[i].Swap = swap
	}
}

// SwapOrders are all that the hypervisor tells a swappable tenant.
type SwapOrders struct {
	// Oversubscribed tells it to prepare for being swapped out.
	Oversubscribed bool
	// SwapIn is a serial number. A change tells the tenant to swap in, though no call needs that.
	SwapIn uint32
	// Devices go with the grant's holdings.
	Devices [MaxDevices]ResidentLimits
}

// SwapOrders returns the orders that a grant's tenant has now, which may be from an earlier hypervisor.
func (r *Root) SwapOrders(grant ledger.Grant) (orders SwapOrders, err error) {
	err = r.filesOf(grant).editLimits(letTenantSleep, func(file *limitsFile) {
		section := swapLimitsOf(file)
		orders = SwapOrders{section.Flags&swapOversubscribed != 0, section.SwapInOrder, section.Devices}
	})
	return orders, err
}

// SetSwapOrders gives a tenant new orders. Once it returns, [Root.SwapProcesses] has every allocation that was made
// under the old ones.
func (r *Root) SetSwapOrders(grant ledger.Grant, orders SwapOrders) error {
	var flags uint32
	if orders.Oversubscribed {
		flags = swapOversubscribed
	}
	return r.filesOf(grant).editLimits(wakeTenant, func(file *limitsFile) {
		section := swapLimitsOf(file)
		for i, limits := range orders.Devices {
			atomic.StoreUint64(&section.Devices[i].Swappable, limits.Swappable)
			atomic.StoreUint64(&section.Devices[i].Unswappable, limits.Unswappable)
			atomic.StoreUint64(&section.Devices[i].Refused, limits.Refused)
		}
		atomic.StoreUint32(&section.Flags, flags)
		atomic.StoreUint32(&section.SwapInOrder, orders.SwapIn)
	})
}

// swapLimitsOf returns the section after a mapped limits file. Every mapping has room for it.
func swapLimitsOf(file *limitsFile) *swapLimits {
	return (*swapLimits)(unsafe.Add(unsafe.Pointer(file), unsafe.Sizeof(*file)))
}

// SwapMessage is what a swappable process and the hypervisor send each other, once the process has opened a connection
// for that.
type SwapMessage struct {
	Kind  uint32
	_     uint32
	Bytes uint64
}

// The kinds of [SwapMessage].
const (
	// SwapChanged says that the sender has changed the grant's files.
	SwapChanged = 1
	// SwapImage asks for the first Bytes of the process's host image to be backed, and comes with the image's
	// descriptor if there is one. The answer has that descriptor, and Bytes is zero if the request was refused.
	SwapImage = 2
)

// OpensSwapping reports whether the connection will carry [SwapMessage]s, and the request wants no answer.
func (r MeasureRequest) OpensSwapping() bool {
	return r.Version == formatVersion && r.Device == math.MaxUint32-1
}
