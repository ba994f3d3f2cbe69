package hypervisortest

import (
	"encoding/binary"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/device"
)

// DirOf returns a grant's directory, as its tenant finds it.
func DirOf(id string, edits device.Edits) string { return edits.Env[device.GrantVariablePrefix+id] }

// Variable returns the NAME=VALUE that proves a grant.
func Variable(id string, edits device.Edits) string {
	return device.GrantVariablePrefix + id + "=" + DirOf(id, edits)
}

// Limits is what a limits file says of a grant and its first device.
type Limits struct {
	Ended, Frozen, Whole      bool
	MemoryBytes, ContextBytes uint64
	ComputeLimit, TimeSlice   uint32
}

// ReadLimits reads a limits file by the released offsets, and not through the code that wrote it.
func ReadLimits(dir string) Limits {
	const stateAt, frozenAt, deviceAt = 8, 36, 64
	order, file := binary.NativeEndian, Must(os.ReadFile(filepath.Join(dir, "limits")))
	entry := file[deviceAt+2*48:] // after the two UUIDs
	return Limits{
		Ended: order.Uint32(file[stateAt:]) != 1, Frozen: order.Uint32(file[frozenAt:]) != 0,
		MemoryBytes: order.Uint64(entry), Whole: order.Uint32(entry[12:]) == 1, ContextBytes: order.Uint64(entry[16:]),
		ComputeLimit: order.Uint32(entry[24:]), TimeSlice: order.Uint32(entry[28:]),
	}
}

// Occupy claims a grant's first slot with some bytes in it, as a tenant's process does, until leave is called. It
// takes an open file description lock, which unlike the stub's kind is visible within one process.
func Occupy(t T, dir string, bytes uint64) (leave func()) {
	const slotsUsedAt, firstSlotAt = 8, 128
	file := Must(os.OpenFile(filepath.Join(dir, "usage"), os.O_RDWR, 0))
	t.Cleanup(func() { _ = file.Close() })
	lock := func(kind int16) {
		Check(t, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Len: 1}))
	}
	lock(unix.F_WRLCK)
	Must(file.WriteAt(binary.NativeEndian.AppendUint32(nil, 1), slotsUsedAt))
	Must(file.WriteAt(binary.NativeEndian.AppendUint64(nil, bytes), firstSlotAt))
	return func() { lock(unix.F_UNLCK) }
}

// Exists reports whether there is a file or directory at a path.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
