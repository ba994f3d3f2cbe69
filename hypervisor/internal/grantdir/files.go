package grantdir

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// files are the open files of one grant's directory.
type files struct {
	id, dir   string
	usageSize int64

	// usage is nil if it could not be opened, or has been closed. Readers take no lock.
	usage atomic.Pointer[os.File]
	// leased means that a tenant took a lease on usage while no hypervisor had it open.
	leased atomic.Bool
	// wanted has the limits of the last update, whether or not that reached the file.
	wanted atomic.Pointer[limitsFile]
	// endUnmarked means that the grant has ended while a lease kept limits closed.
	endUnmarked atomic.Bool
	// enlarged means that the tenant has made usage grow, which is logged once.
	enlarged atomic.Bool

	mu     sync.Mutex // held for no call that can block
	limits []byte     // the mapping, or nil
	closed bool
}

// open opens what is not yet open. A lease makes it fail at once, and the kernel then breaks the lease.
func (f *files) open() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var limitsErr, usageErr error
	if !f.closed && f.limits == nil {
		f.limits, limitsErr = mapLimits(f.dir)
	}
	if !f.closed && f.usage.Load() == nil {
		var file *os.File
		file, usageErr = openIn(f.dir, usageName, os.O_RDWR)
		f.usage.Store(file)
		f.leased.Store(errors.Is(usageErr, unix.EWOULDBLOCK))
	}
	return errors.Join(limitsErr, usageErr)
}

func (f *files) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.limits != nil {
		_ = unix.Munmap(f.limits) // it was mapped, so it can be unmapped
	}
	if file := f.usage.Swap(nil); file != nil {
		_ = file.Close() // for a regular file, this does not wait for a write under way
	}
	f.limits, f.closed = nil, true
}

func openIn(dir, name string, mode int) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, name), mode|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	return file, withoutPath(err)
}

// mapLimits maps the limits file for writing. The mapping keeps the file open, with no descriptor.
func mapLimits(dir string) ([]byte, error) {
	file, err := openIn(dir, limitsName, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	size := int(unsafe.Sizeof(limitsFile{}) + unsafe.Sizeof(swapLimits{})) // both are in the first page
	return unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}
