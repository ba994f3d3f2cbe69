package simroot

import (
	"math"
	"os"
	"sync/atomic"
	"time"
)

// The types here mirror sim/memory_state.h.

type memoryFaults struct {
	LateFree, RefusePinning uint32
	FailingCopies           [2]struct{ From, Until uint64 }
}

type deviceMemory struct {
	PeakBytes, Refusals uint64
	_                   [32]uint64 // what has been freed lately
}

func (f *memoryFaults) clear() {
	f.LateFree, f.RefusePinning = 0, 0
	for i := range f.FailingCopies {
		f.FailingCopies[i].Until = min(f.FailingCopies[i].Until, uint64(time.Now().UnixNano()))
	}
}

// DelayFrees makes a GPU's memory stay taken for 200 ms after it is freed, or after its process is found dead.
func (r Root) DelayFrees(device string) error {
	return r.withGPU(device, func(s *state, gpu uint32, file *os.File) error {
		if err := s.recordExits(file); err != nil {
			return err
		}
		s.MemoryFaults[gpu].LateFree = 1
		return nil
	})
}

// recordExits notes the dead processes that the driver has not noticed yet as long gone, so that their memory does not
// come back.
func (s *state) recordExits(file *os.File) error {
	for slot := range int(min(s.SlotsUsed, maxProcesses)) {
		// The order of these reads is that of slot_bytes in sim/state.c.
		serial := uint64(atomic.LoadUint32(&s.Processes[slot].Serial))
		var bytes uint64
		for i := range s.DeviceCount {
			holding := &s.Holdings[i][slot]
			bytes += atomic.LoadUint64(&holding.Bytes) + atomic.LoadUint64(&holding.ManagedBytes)
		}
		_, live, err := slotOwner(file, slot)
		if err != nil {
			return err
		}
		if exit := &s.Exits[slot]; bytes > 0 && !live && exit.Serial != serial {
			exit.Time = 0
			atomic.StoreUint64(&exit.Serial, serial)
		}
	}
	return nil
}

// RefusePinning makes cuMemHostRegister return out-of-memory in a GPU's contexts.
func (r Root) RefusePinning(device string) error {
	return r.withGPU(device, func(s *state, gpu uint32, _ *os.File) error {
		s.MemoryFaults[gpu].RefusePinning = 1
		return nil
	})
}

// Direction is the way that a copy goes between the host and a GPU.
type Direction int

// The directions of a copy.
const (
	// CopyIn is from the host to the GPU.
	CopyIn Direction = iota
	// CopyOut is from the GPU to the host.
	CopyOut
)

// FailCopies makes a GPU's host copies of over 1 MiB in one direction fail, having moved half of their bytes.
func (r Root) FailCopies(device string, direction Direction) error {
	return r.withGPU(device, func(s *state, gpu uint32, _ *os.File) error {
		if failing := &s.MemoryFaults[gpu].FailingCopies[direction]; failing.Until != math.MaxUint64 {
			failing.From = uint64(time.Now().UnixNano())
			atomic.StoreUint64(&failing.Until, math.MaxUint64)
		}
		return nil
	})
}
