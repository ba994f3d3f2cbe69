package simroot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The types here mirror sim/state.h.

const (
	statePath    = "run/nvidia-persistenced/socket"
	stateMagic   = 0x4d495350
	stateVersion = 3
	maxDevices   = 64
	maxProcesses = 2048
	maxEvents    = 64
	maxExports   = 4096
	noInstance   = 0xffffffff
)

type deviceEntry struct {
	Name                                              [64]byte
	UUID                                              [48]byte
	UUIDBytes                                         [16]byte
	TotalBytes, ReservedBytes                         uint64
	Card, Index, InstanceID, Slices, MIGEnabled       uint32
	PCIBus, NUMANode                                  uint32
	CapabilityMajor, CapabilityMinor, Multiprocessors uint32
	Fault                                             Fault
	NeedsNodes                                        uint32
}

func (d deviceEntry) uuid() string {
	return unix.ByteSliceToString(d.UUID[:])
}

// header is the part of the state that does not start as zeros.
type header struct {
	Magic, Version           uint32
	DeviceCount, CUDAVersion uint32
	DriverVersion            [16]byte
	ContextBytes             uint64
	EventCount, SlotsUsed    uint32
	HostNamespace            uint64
	PIDs                     PIDs
	LastSerial               uint32
	ExportsUsed              uint64
	Devices                  [maxDevices]deviceEntry
}

type state struct {
	header
	Events    [maxEvents]struct{ Device, XID uint32 }
	Processes [maxProcesses]struct{ Serial, OwnPID, HostPID uint32 }
	Exports   [maxExports][3]uint64
	Holdings  [maxDevices][maxProcesses]struct{ Bytes, ManagedBytes, Contexts, BusyNS uint64 }

	EngineLock, AdvancedTo, _ uint64
	Engines                   [maxDevices]engine
	_                         [512][64 + 2048*24]byte
	Scheduler                 scheduler
	Options                   optionFlags
	Health                    health
	_                         [maxProcesses][2]uint32 // the threads that called cuInit
	_                         [maxProcesses][8]uint64 // the processes' cgroups
	CgroupLimits              [1024]struct{ Cgroup, Device, Bytes uint64 }
	LinkRate                  uint64
	_                         [maxDevices]uint64 // the links' clocks
	MemoryFaults              [maxDevices]memoryFaults
	Memories                  [maxDevices]deviceMemory
	Exits                     [maxProcesses]struct{ Time, Serial uint64 }
	Refusals                  [maxDevices][maxProcesses]uint64
}

// newState replaces the state file with a new one, which is sparse after its header.
func (r Root) newState(devices []deviceEntry, cudaVersion uint32) error {
	h := header{
		Magic: stateMagic, Version: stateVersion, DeviceCount: uint32(len(devices)),
		CUDAVersion: cudaVersion, HostNamespace: pidNamespace(),
	}
	copy(h.DriverVersion[:], driverVersion)
	copy(h.Devices[:], devices)
	data, err := binary.Append(nil, binary.NativeEndian, h)
	if err != nil {
		return err
	}
	tempName := fmt.Sprint(statePath, ".", os.Getpid())
	if err := r.write(tempName, data, 0o666); err != nil {
		return err
	}
	if err := os.Truncate(r.path(tempName), int64(unsafe.Sizeof(state{}))); err != nil {
		return err
	}
	return os.Rename(r.path(tempName), r.path(statePath))
}

// pidNamespace identifies this process's pid namespace, or is zero without /proc.
func pidNamespace() uint64 {
	var info unix.Stat_t
	_ = unix.Stat("/proc/self/ns/pid", &info)
	return info.Ino
}

// withState maps the root's state for the length of a call.
func (r Root) withState(use func(*state, *os.File) error) (err error) {
	file, err := os.OpenFile(filepath.Join(string(r), statePath), os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("%s is not a simulator directory: %w", r, err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size := int(unsafe.Sizeof(state{}))
	if err := extendState(file, int64(size)); err != nil {
		return fmt.Errorf("%s was created by another version of the simulator; remove it", r)
	}
	data, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unix.Munmap(data)) }()
	s := (*state)(unsafe.Pointer(&data[0]))
	if s.Magic != stateMagic || s.Version != stateVersion || s.DeviceCount > maxDevices {
		return fmt.Errorf("%s was created by another version of the simulator; remove it", r)
	}
	return use(s, file)
}

// extendState adds the fields that an older simulator's state lacks, as zeros.
func extendState(file *os.File, size int64) error {
	info, err := file.Stat()
	switch {
	case err != nil || info.Size() >= size:
		return err
	case info.Size() < int64(unsafe.Offsetof(state{}.Scheduler)):
		return io.ErrUnexpectedEOF
	default:
		return file.Truncate(size)
	}
}

// find returns the position of a device that is named by its UUID, or of a GPU by its index.
func (s *state) find(name string) (uint32, error) {
	at := slices.IndexFunc(s.Devices[:s.DeviceCount], func(d deviceEntry) bool {
		return d.uuid() == name || (d.InstanceID == noInstance && fmt.Sprint(d.Index) == name)
	})
	if at < 0 {
		return 0, fmt.Errorf("the simulator has no device %q; give a GPU's index or a UUID", name)
	}
	return uint32(at), nil
}

// Fault is a persistent health state of a GPU.
type Fault uint32

// The health states of a GPU.
const (
	// Healthy is a GPU that works.
	Healthy Fault = iota
	// Lost is a GPU that has fallen off the bus.
	Lost
	// Hung is a GPU on which every call blocks.
	Hung
)

// SetFault sets the health state of a GPU, which is named by index or UUID.
func (r Root) SetFault(device string, fault Fault) error {
	return r.withState(func(s *state, _ *os.File) error {
		at, err := s.find(device)
		if err == nil {
			s.Devices[s.Devices[at].Card%maxDevices].Fault = fault
		}
		return err
	})
}

// PIDs says from which namespace NVML takes the pids that it reports.
type PIDs uint32

// The behaviours that real drivers have been seen to have.
const (
	// HostPIDs are those of the namespace in which the root was laid out.
	HostPIDs PIDs = iota
	// OwnPIDs are those that each process has in its own namespace.
	OwnPIDs
	// MixedPIDs are own pids in the process lists, and the host's in utilisation samples.
	MixedPIDs
	// ThreadPIDs are, in the process lists, the host's ids of the threads that called cuInit.
	ThreadPIDs
)

// SetPIDs chooses the pids that NVML reports, for every GPU.
func (r Root) SetPIDs(pids PIDs) error {
	return r.withState(func(s *state, _ *os.File) error {
		s.PIDs = pids
		return nil
	})
}

// RaiseXID sends an XID event from a GPU or a MIG instance. The XIDs of uncorrectable memory errors also count as such.
func (r Root) RaiseXID(device string, xid uint32) error {
	return r.withState(func(s *state, _ *os.File) error {
		at, err := s.find(device)
		if err == nil {
			if xid == 48 || xid == 94 || xid == 95 {
				s.Health.GPUs[s.Devices[at].Card%maxDevices].countECCError(Uncorrected)
			}
			event := &s.Events[s.EventCount%maxEvents]
			event.Device, event.XID = at, xid
			atomic.AddUint32(&s.EventCount, 1) // publish the event to readers
		}
		return err
	})
}

// slotOwner returns the live process that has a slot, if there is one.
func slotOwner(file *os.File, slot int) (pid int, live bool, err error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(slot), Len: 1}
	err = unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock)
	return int(lock.Pid), lock.Type != unix.F_UNLCK, err
}

// DeviceStatus is the simulator's ground truth for a device.
type DeviceStatus struct {
	UUID        string `json:"uuid"`
	Name        string `json:"name"`
	UsableBytes uint64 `json:"usable_bytes"`
	// HeldBytes is what each live process holds, by pid, with its contexts.
	HeldBytes map[int]uint64 `json:"held_bytes"`
	// ManagedBytes is the part of that which is managed memory, and so not in NVML's process lists.
	ManagedBytes map[int]uint64 `json:"managed_bytes"`
	// PeakBytes is the most memory that has been in use at once.
	PeakBytes uint64 `json:"peak_bytes"`
	// Refusals is how often each live process has run out of memory in the driver, by pid; one that never has is left
	// out. TotalRefusals also includes processes that have exited.
	Refusals      map[int]uint64 `json:"refusals"`
	TotalRefusals uint64         `json:"total_refusals"`
	// Busy is the time that each live process has spent in kernels. TotalBusy also includes processes that have exited.
	Busy      map[int]time.Duration `json:"busy_ns"`
	TotalBusy time.Duration         `json:"total_busy_ns"`
	// BusyAsOf is when a process last queried the simulator about its work, which is when busy time is updated.
	BusyAsOf time.Time `json:"busy_as_of"`
	// CgroupLimits are the hard limits in bytes, by the inode number of the cgroup's directory.
	CgroupLimits map[uint64]uint64 `json:"cgroup_limits,omitempty"`
}

// Devices returns the ground truth for every GPU and MIG instance.
func (r Root) Devices() (all []DeviceStatus, err error) {
	err = r.withState(func(s *state, file *os.File) error {
		for i, d := range s.Devices[:s.DeviceCount] {
			status := DeviceStatus{
				UUID: d.uuid(), Name: unix.ByteSliceToString(d.Name[:]), UsableBytes: d.TotalBytes - d.ReservedBytes,
				HeldBytes: map[int]uint64{}, ManagedBytes: map[int]uint64{}, Busy: map[int]time.Duration{},
				TotalBusy: time.Duration(s.Engines[i].BusyNS), BusyAsOf: time.Unix(0, int64(s.AdvancedTo)).UTC(),
				PeakBytes: s.Memories[i].PeakBytes, Refusals: map[int]uint64{}, TotalRefusals: s.Memories[i].Refusals,
			}
			status.CgroupLimits = map[uint64]uint64{}
			for _, limit := range &s.CgroupLimits {
				if limit.Cgroup != 0 && limit.Device == uint64(i) {
					status.CgroupLimits[limit.Cgroup] = limit.Bytes
				}
			}
			for slot, holding := range s.Holdings[i][:min(s.SlotsUsed, maxProcesses)] {
				pid, live, err := slotOwner(file, slot)
				if err != nil {
					return err
				}
				if bytes := holding.Bytes + holding.ManagedBytes; bytes > 0 && live {
					status.HeldBytes[pid] += bytes
					status.ManagedBytes[pid] += holding.ManagedBytes
					status.Busy[pid] += time.Duration(holding.BusyNS)
				}
				if refusals := s.Refusals[i][slot]; refusals > 0 && live {
					status.Refusals[pid] += refusals
				}
			}
			all = append(all, status)
		}
		return nil
	})
	return all, err
}
