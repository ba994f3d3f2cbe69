package grantdir

import (
	"encoding/binary"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// Usage is what a grant's processes report for one device.
type Usage struct {
	MemoryBytes uint64
	Refusals    uint64
}

// Usage returns the use of each of a grant's holdings by its live processes. The tenant can write
// anything to the file, or truncate it, so it is read and not mapped, and what is missing is zero.
func (r Root) Usage(grant ledger.Grant) []Usage {
	usage := make([]Usage, len(grant.Holdings))
	withUsageFile(r.folder(grant), func(file *os.File) {
		data := make([]byte, headerSize+len(usage)*deviceUsageSize)
		_, _ = file.ReadAt(data, 0)
		slots := min(binary.NativeEndian.Uint32(data[slotsUsedOffset:]), maxProcesses)
		for i := range usage {
			part := data[headerSize+i*deviceUsageSize:]
			usage[i].Refusals = binary.NativeEndian.Uint64(part)
			for slot := range int64(slots) {
				if bytes := binary.NativeEndian.Uint64(part[headerSize+slotSize*slot:]); bytes > 0 && locked(file, slot, 1) {
					usage[i].MemoryBytes += min(bytes, 1<<50) // so that no sum overflows
				}
			}
		}
	})
	return usage
}

// InUse reports whether any process has started CUDA under a grant and is still alive.
func (r Root) InUse(grant ledger.Grant) bool {
	return inUse(r.folder(grant))
}

func inUse(dir string) (answer bool) {
	withUsageFile(dir, func(file *os.File) { answer = locked(file, 0, maxProcesses) })
	return answer
}

func withUsageFile(dir string, use func(*os.File)) {
	// O_NONBLOCK keeps a lease that the tenant has taken on the file from holding up the open.
	file, err := os.OpenFile(filepath.Join(dir, usageName), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err == nil {
		use(file)
		_ = file.Close() // it was only read
	}
}

// locked reports whether a live process owns any of a range of slots.
func locked(file *os.File, first, count int64) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: first, Len: count}
	return unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
