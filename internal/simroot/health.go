package simroot

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// The types here mirror sim/health_state.h.

// locksAttached is LOCKS_ATTACHED of sim/state.h.
const locksAttached = 1 << 20

type gpuHealth struct {
	VolatileECC, AggregateECC                [2]uint64
	ComputeMode                              ComputeMode
	RecoveryAction                           RecoveryAction
	LacksRecoveryAction                      uint32
	RemappedRows, RemapPending, RemapFailure uint32
}

type health struct {
	FabricManagerStopped uint64
	GPUs                 [maxDevices]gpuHealth
}

// ComputeMode says how many contexts a GPU admits.
type ComputeMode uint32

// The compute modes, with NVML's values.
const (
	DefaultMode    ComputeMode = 0
	ProhibitedMode ComputeMode = 2
	ExclusiveMode  ComputeMode = 3
)

// RecoveryAction is what the driver says that a GPU needs.
type RecoveryAction uint32

// The recovery actions, with NVML's values.
const (
	NoRecovery RecoveryAction = iota
	NeedsReset
	NeedsReboot
	NeedsP2PDrain
	NeedsDrainAndReset
)

// ECCError is a kind of memory error.
type ECCError int

// The kinds of memory error.
const (
	Corrected ECCError = iota
	Uncorrected
)

// withGPU calls use with the state and the position of a GPU, or of a MIG instance's GPU.
func (r Root) withGPU(device string, use func(s *state, gpu uint32, file *os.File) error) error {
	return r.withState(func(s *state, file *os.File) error {
		at, err := s.find(device)
		if err != nil {
			return err
		}
		return use(s, s.Devices[at].Card%maxDevices, file)
	})
}

func (r Root) editHealth(device string, edit func(*gpuHealth)) error {
	return r.withGPU(device, func(s *state, gpu uint32, _ *os.File) error {
		edit(&s.Health.GPUs[gpu])
		return nil
	})
}

// SetComputeMode sets a GPU's compute mode, for the contexts that are created from now on.
func (r Root) SetComputeMode(device string, mode ComputeMode) error {
	return r.withGPU(device, func(s *state, gpu uint32, _ *os.File) error {
		if s.Devices[gpu].MIGEnabled != 0 && mode != DefaultMode {
			return errors.New("a GPU in MIG mode has only the default compute mode")
		}
		s.Health.GPUs[gpu].ComputeMode = mode
		return nil
	})
}

// SetFabricManager starts or stops the host's fabric manager. The device must be one that needs it.
func (r Root) SetFabricManager(device string, running bool) error {
	return r.withGPU(device, func(s *state, gpu uint32, _ *os.File) error {
		name := unix.ByteSliceToString(s.Devices[gpu].Name[:])
		if !strings.Contains(name, "SXM") && !strings.Contains(name, "HBM3") && !strings.Contains(name, "H200") {
			return fmt.Errorf("%s has no NVSwitch, and so no fabric manager; simulate an h100", name)
		}
		s.Health.FabricManagerStopped = 1
		if running {
			s.Health.FabricManagerStopped = 0
		}
		return nil
	})
}

// SetRecoveryAction sets the recovery action that the driver reports for a GPU.
func (r Root) SetRecoveryAction(device string, action RecoveryAction) error {
	return r.editHealth(device, func(h *gpuHealth) { h.RecoveryAction, h.LacksRecoveryAction = action, 0 })
}

// HideRecoveryAction makes a GPU answer as an older driver does, which has no recovery action.
func (r Root) HideRecoveryAction(device string) error {
	return r.editHealth(device, func(h *gpuHealth) { h.LacksRecoveryAction = 1 })
}

// AddECCError counts one memory error of a GPU.
func (r Root) AddECCError(device string, kind ECCError) error {
	return r.editHealth(device, func(h *gpuHealth) { h.countECCError(kind) })
}

func (h *gpuHealth) countECCError(kind ECCError) {
	h.VolatileECC[kind]++
	h.AggregateECC[kind]++
}

// RemapRow schedules a memory row for remapping at the next reset. A GPU before Ampere retires a page instead.
func (r Root) RemapRow(device string) error {
	return r.editHealth(device, func(h *gpuHealth) { h.RemappedRows, h.RemapPending = h.RemappedRows+1, 1 })
}

// FailRemap records that a row could not be remapped. No reset undoes that.
func (r Root) FailRemap(device string) error {
	return r.editHealth(device, func(h *gpuHealth) { h.RemapFailure = 1 })
}

// ClearFaults undoes every fault of a GPU, and starts the fabric manager. The error counters stay.
func (r Root) ClearFaults(device string) error {
	return r.withGPU(device, func(s *state, gpu uint32, _ *os.File) error {
		h := &s.Health.GPUs[gpu]
		*h = gpuHealth{VolatileECC: h.VolatileECC, AggregateECC: h.AggregateECC, RemappedRows: h.RemappedRows}
		s.Devices[gpu].Fault, s.Health.FabricManagerStopped = Healthy, 0
		s.MemoryFaults[gpu].clear()
		return nil
	})
}

// ResetGPU does what nvidia-smi --gpu-reset does. Like that, it fails while any process has the GPU open.
func (r Root) ResetGPU(device string) error {
	return r.withGPU(device, func(s *state, gpu uint32, file *os.File) error {
		lock := unix.Flock_t{Type: unix.F_WRLCK, Start: locksAttached + int64(gpu), Len: 1}
		if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock); err != nil {
			return err
		}
		d, h := &s.Devices[gpu], &s.Health.GPUs[gpu]
		if lock.Type != unix.F_UNLCK {
			return fmt.Errorf("cannot reset GPU %d: it is in use by process %d", d.Index, lock.Pid)
		}
		if d.Fault == Lost {
			return fmt.Errorf("cannot reset GPU %d: it has fallen off the bus", d.Index)
		}
		d.Fault, h.VolatileECC, h.RemapPending = Healthy, [2]uint64{}, 0
		if h.RecoveryAction != NeedsReboot {
			h.RecoveryAction = NoRecovery
		}
		return nil
	})
}
