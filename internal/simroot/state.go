package simroot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The types here mirror sim/state.h.

const (
	statePath    = "run/nvidia-persistenced/socket"
	stateMagic   = 0x4d495350
	stateVersion = 1
	maxDevices   = 64
	maxProcesses = 2048
	maxEvents    = 64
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
	_                                                 uint32
	BusyUntil                                         uint64
}

func (d deviceEntry) uuid() string {
	return unix.ByteSliceToString(d.UUID[:])
}

type state struct {
	Magic, Version           uint32
	DeviceCount, CUDAVersion uint32
	DriverVersion            [16]byte
	ContextBytes             uint64
	EventCount, SlotsUsed    uint32
	Devices                  [maxDevices]deviceEntry
	Events                   [maxEvents]struct{ Device, XID uint32 }
	Bytes                    [maxDevices][maxProcesses]uint64
}

func encodeState(devices []deviceEntry) ([]byte, error) {
	s := &state{
		Magic: stateMagic, Version: stateVersion, DeviceCount: uint32(len(devices)),
		CUDAVersion: cudaVersion, ContextBytes: contextBytes,
	}
	copy(s.DriverVersion[:], driverVersion)
	copy(s.Devices[:], devices)
	return binary.Append(nil, binary.NativeEndian, s)
}

// withState maps the root's state for the length of a call.
func (r Root) withState(use func(*state, *os.File) error) (err error) {
	file, err := os.OpenFile(filepath.Join(string(r), statePath), os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("%s is not a simulator's root: %w", r, err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size := int(unsafe.Sizeof(state{}))
	if info, err := file.Stat(); err != nil || info.Size() != int64(size) {
		return fmt.Errorf("%s is not a root of this version of the simulator", r)
	}
	data, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unix.Munmap(data)) }()
	s := (*state)(unsafe.Pointer(&data[0]))
	if s.Magic != stateMagic || s.Version != stateVersion || s.DeviceCount > maxDevices {
		return fmt.Errorf("%s is not a root of this version of the simulator", r)
	}
	return use(s, file)
}

// find returns the position of a device that is named by its UUID, or of a card by its index.
func (s *state) find(name string) (uint32, error) {
	at := slices.IndexFunc(s.Devices[:s.DeviceCount], func(d deviceEntry) bool {
		return d.uuid() == name || (d.InstanceID == noInstance && fmt.Sprint(d.Index) == name)
	})
	if at < 0 {
		return 0, fmt.Errorf("the simulator has no device %q; give a card's index or a UUID", name)
	}
	return uint32(at), nil
}

// Fault is a lasting condition of a card.
type Fault uint32

// The conditions of a card.
const (
	// Sound is a card that works.
	Sound Fault = iota
	// Lost is a card that has fallen off the bus.
	Lost
	// Hung is a card on which every call blocks.
	Hung
)

// SetFault puts a card, named by index or UUID, in a condition.
func (r Root) SetFault(device string, fault Fault) error {
	return r.withState(func(s *state, _ *os.File) error {
		at, err := s.find(device)
		if err == nil {
			s.Devices[s.Devices[at].Card%maxDevices].Fault = fault
		}
		return err
	})
}

// RaiseXID sends an XID event from a card or a MIG instance.
func (r Root) RaiseXID(device string, xid uint32) error {
	return r.withState(func(s *state, _ *os.File) error {
		at, err := s.find(device)
		if err == nil {
			event := &s.Events[s.EventCount%maxEvents]
			event.Device, event.XID = at, xid
			atomic.AddUint32(&s.EventCount, 1) // only now may readers look
		}
		return err
	})
}

// Truth is the simulator's own account of a device.
type Truth struct {
	UUID        string `json:"uuid"`
	Name        string `json:"name"`
	UsableBytes uint64 `json:"usable_bytes"`
	// HeldBytes is what each live process holds, by pid, with its contexts.
	HeldBytes map[int]uint64 `json:"held_bytes"`
}

// Truth returns the account of every card and MIG instance.
func (r Root) Truth() (all []Truth, err error) {
	err = r.withState(func(s *state, file *os.File) error {
		for i, d := range s.Devices[:s.DeviceCount] {
			truth := Truth{d.uuid(), unix.ByteSliceToString(d.Name[:]), d.TotalBytes - d.ReservedBytes, map[int]uint64{}}
			for slot, bytes := range s.Bytes[i][:min(s.SlotsUsed, maxProcesses)] {
				lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(slot), Len: 1}
				if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock); err != nil {
					return err
				}
				if bytes > 0 && lock.Type != unix.F_UNLCK {
					truth.HeldBytes[int(lock.Pid)] += bytes
				}
			}
			all = append(all, truth)
		}
		return nil
	})
	return all, err
}
