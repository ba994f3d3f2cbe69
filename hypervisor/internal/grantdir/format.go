package grantdir

import (
	"encoding/binary"
	"fmt"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// This file mirrors stub/format.h.

// MaxDevices is the most devices that one grant can hold.
const MaxDevices = 16

const (
	formatVersion = 1
	limitsMagic   = 0x4d494c50
	usageMagic    = 0x45535550
	maxProcesses  = 256

	stateActive = 1
	stateEnded  = 2

	deviceWhole = 1

	stateOffset     = 8 // in the limits file
	slotsUsedOffset = 8 // in the usage file
	headerSize      = 64
	// A device's part of the usage file has a header of its own, then the slots.
	deviceUsageSize = headerSize + slotSize*maxProcesses
	slotSize        = 64

	// These are within a slot.
	seenInOffset, seenOutOffset, lateOffset, epochOffset = 8, 16, 24, 32
	// The bits of `late` above these hold its epoch.
	lateBits = 48
	lateMask = 1<<lateBits - 1
)

// MeasureRequest is what a process sends on its grant's socket.
type MeasureRequest struct {
	Version uint32
	// Device is a position among the grant's holdings.
	Device uint32
}

// Valid reports whether the request is of this format, and for one of a grant's devices.
func (r MeasureRequest) Valid(grant ledger.Grant) bool {
	return r.Version == formatVersion && r.Device < uint32(len(grant.Holdings))
}

// MeasureAnswer is what the vendor says that the process holds.
type MeasureAnswer struct {
	Bytes   uint64
	HostPID uint32
	_       uint32
}

// deviceOffset returns where a holding's part of the usage file starts.
func deviceOffset(position int) int64 {
	return headerSize + int64(position)*deviceUsageSize
}

type limitsFile struct {
	Magic, Version, State, DeviceCount uint32
	ID                                 [16]byte
	_                                  [32]byte
	Devices                            [MaxDevices]struct {
		UUID, CardUUID   [48]byte
		MemoryBytes      uint64
		CardIndex, Flags uint32
		ContextBytes     uint64
		_                [8]byte
	}
}

func encodeLimits(grant ledger.Grant) ([]byte, error) {
	if len(grant.Holdings) > MaxDevices {
		return nil, fmt.Errorf("a grant holds at most %d devices", MaxDevices)
	}
	file := limitsFile{Magic: limitsMagic, Version: formatVersion, State: stateActive, DeviceCount: uint32(len(grant.Holdings))}
	copy(file.ID[:], grant.ID)
	if !grant.HasStub() {
		file.DeviceCount = 0 // a stub that another grant has brought must not look for these
	}
	for i, holding := range grant.Holdings {
		entry := &file.Devices[i]
		if max(len(holding.UUID), len(holding.CardUUID)) >= len(entry.UUID) {
			return nil, fmt.Errorf("the UUID %q is too long", holding.UUID)
		}
		copy(entry.UUID[:], holding.UUID)
		copy(entry.CardUUID[:], holding.CardUUID)
		entry.MemoryBytes, entry.CardIndex = holding.MemoryBytes, uint32(holding.CardIndex)
		entry.ContextBytes = holding.ContextBytes
		if holding.Whole {
			entry.Flags |= deviceWhole
		}
	}
	return binary.Append(nil, binary.NativeEndian, &file)
}

// emptyUsage is written out in full, so that a full disk fails here and not as a fault in a tenant.
func emptyUsage(devices int) []byte {
	file := make([]byte, headerSize+devices*deviceUsageSize)
	binary.NativeEndian.PutUint32(file, usageMagic)
	binary.NativeEndian.PutUint32(file[4:], formatVersion)
	return file
}
