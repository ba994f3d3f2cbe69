package grantdir

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// This file mirrors stub/core/format.h. A test compares the two.

// MaxDevices is the most devices that one grant can hold.
const MaxDevices = 16

const (
	formatVersion = 1
	limitsMagic   = 0x4d494c50
	usageMagic    = 0x45535550
	maxProcesses  = 256

	stateActive = 1
	stateEnded  = 2

	grantSwappable = 1
	deviceWhole    = 1

	// endedComputeLimit is for the processes that outlive their grant: a hundredth of the device.
	endedComputeLimit = 10000

	timeSliceWindowShift = 8

	slotsUsedOffset = 8 // in the usage file
	headerSize      = 64
	// A device's part of the usage file has a header of its own, then the slots.
	deviceUsageSize = headerSize + slotSize*maxProcesses
	slotSize        = 64
	// After those of all devices comes the account of each one's time, which starts with its two totals.
	deviceTimeSize = headerSize + 4*4096

	// These are within a slot.
	visibleChargedOffset, visibleCreditedOffset = 8, 16
	untrackedOffset, epochOffset                = 24, 32
	workSeenOffset                              = 48
	// The bits of `untracked` above these hold its epoch.
	untrackedBits = 48
	untrackedMask = 1<<untrackedBits - 1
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

// OpensReports reports whether the connection will carry [ActivityReport]s, and the request wants no answer.
func (r MeasureRequest) OpensReports() bool {
	return r.Version == formatVersion && r.Device == math.MaxUint32
}

// ActivityReport is what a process says of its work on one device, for time-slicing.
type ActivityReport struct {
	Device, Flags, LoadPercent, UsedUS uint32
}

// The flags of a [ActivityReport].
const (
	ReportRunning = 1 << iota
	ReportWaiting
	ReportLoad
	ReportThrottled
	ReportUsed
)

// ActivityMessage is an [ActivityReport] as it is sent.
type ActivityMessage [16]byte

// Report decodes the message.
func (m *ActivityMessage) Report() ActivityReport {
	order := binary.NativeEndian
	return ActivityReport{order.Uint32(m[:]), order.Uint32(m[4:]), order.Uint32(m[8:]), order.Uint32(m[12:])}
}

// MeasureAnswer is what the vendor says that the process holds.
type MeasureAnswer struct {
	Bytes   uint64
	HostPID uint32
	// SiblingsMiB is what the grant's other processes hold.
	SiblingsMiB uint32
}

// deviceOffset returns where a holding's part of the usage file starts.
func deviceOffset(position int) int64 {
	return headerSize + int64(position)*deviceUsageSize
}

type limitsFile struct {
	Magic, Version, State, DeviceCount uint32
	ID                                 [16]byte
	Generation, Frozen, Flags          uint32
	_                                  [20]byte
	Devices                            [MaxDevices]deviceLimits
}

type deviceLimits struct {
	UUID, CardUUID          [48]byte
	MemoryBytes             uint64
	CardIndex, Flags        uint32
	ContextBytes            uint64
	ComputeLimit, TimeSlice uint32
}

func encodeLimits(grant ledger.Grant) ([]byte, error) {
	file, err := limitsOf(grant)
	if err != nil {
		return nil, err
	}
	data, err := binary.Append(nil, binary.NativeEndian, file)
	if grant.Swappable {
		data = append(data, make([]byte, binary.Size(swapLimits{}))...)
	}
	return data, err
}

func limitsOf(grant ledger.Grant) (*limitsFile, error) {
	if len(grant.Holdings) > MaxDevices {
		return nil, fmt.Errorf("a grant can have at most %d devices", MaxDevices)
	}
	file := limitsFile{Magic: limitsMagic, Version: formatVersion, State: stateActive}
	file.DeviceCount = uint32(len(grant.Holdings))
	copy(file.ID[:], grant.ID)
	if grant.Frozen {
		file.Frozen = 1
	}
	if grant.Swappable {
		file.Flags = grantSwappable
	}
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
		entry.MemoryBytes, entry.CardIndex = holding.Allowed().MemoryBytes, uint32(holding.CardIndex)
		entry.ContextBytes, entry.ComputeLimit = holding.ContextBytes, uint32(holding.ComputeLimit)
		if holding.Whole {
			entry.Flags |= deviceWhole
		}
	}
	return &file, nil
}

// usageSize leaves out the section of a swappable grant.
func usageSize(devices int) int64 {
	return headerSize + int64(devices)*(deviceUsageSize+deviceTimeSize)
}

func usageFileSize(grant ledger.Grant) int64 {
	if grant.Swappable {
		return usageSize(len(grant.Holdings)) + swapUsageSize(len(grant.Holdings))
	}
	return usageSize(len(grant.Holdings))
}

// emptyUsage is written out in full, so that a full disk fails here and not as a fault in a tenant.
func emptyUsage(grant ledger.Grant) []byte {
	file := make([]byte, usageFileSize(grant))
	binary.NativeEndian.PutUint32(file, usageMagic)
	binary.NativeEndian.PutUint32(file[4:], formatVersion)
	return file
}
