package grantdir

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

// A tenant can write its usage file, and no seal or quota keeps a file on tmpfs from growing. It could fill the
// file system that all grants share, so the hypervisor watches each file with inotify and truncates it again.

const (
	// trimInterval bounds the work that a tenant can cause by writing without end.
	trimInterval = 2 * time.Millisecond
	// trimTimeout is how long one tenant's truncation may delay another's.
	trimTimeout = 50 * time.Millisecond
	// allocationSlack allows for a file system that allocates huge pages.
	allocationSlack = 2 << 20
	// minFreeBytes is enough for the directory of a grant with one device.
	minFreeBytes = 64 << 10

	checkPeriod = 500 * time.Millisecond
)

// growthWatch maps inotify's watch descriptors to usage files. It watches nothing until Run starts.
type growthWatch struct {
	mu      sync.Mutex
	inotify int
	watched map[int32]*files // nil while there is no inotify descriptor
}

// Run keeps the usage files to their size, and reopens files that a lease has kept closed, until ctx ends.
func (r *Root) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	tasks.Go(func() { r.followWrites(ctx) })
	wait.Every(ctx, checkPeriod, func() {
		r.each((*files).reopen)
		r.MakeSpace()
		r.checkSpace()
	})
	tasks.Wait()
}

// SpaceErr returns an error while there is no space for another grant's directory.
func (r *Root) SpaceErr() error { return r.space.Err() }

func (r *Root) checkSpace() {
	var err error
	if r.isFull() {
		err = fmt.Errorf("the file system that holds %s is full; free some space on it", r.path)
	}
	r.space.Report(err, r.log.Error, "cannot create new grants")
}

// MakeSpace truncates the usage files that have grown, if the file system is full. A tenant can stall it briefly.
func (r *Root) MakeSpace() {
	if r.isFull() {
		r.each(r.trim)
	}
}

func (r *Root) isFull() bool {
	var stat unix.Statfs_t
	if unix.Statfs(r.path, &stat) != nil {
		return false
	}
	freeBlocks := stat.Bavail
	if os.Geteuid() == 0 {
		freeBlocks = stat.Bfree
	}
	// A file system with no limit gives zero for its total.
	return stat.Blocks > 0 && freeBlocks*uint64(stat.Bsize) < minFreeBytes || stat.Files > 0 && stat.Ffree == 0
}

func (r *Root) followWrites(ctx context.Context) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		r.log.Warn("cannot watch the usage files; one that grows is truncated only once the disk is full", "error", err)
		return
	}
	events := os.NewFile(uintptr(fd), "inotify")
	defer func() { _ = events.Close() }()
	r.growth.reset(fd, map[int32]*files{})
	defer r.growth.reset(-1, nil)
	defer context.AfterFunc(ctx, func() { _ = events.SetReadDeadline(time.Now()) })()
	r.each(r.watchGrowth)
	r.each(r.trim)

	// The watches are on files, so no event has a name.
	batch := make([]unix.InotifyEvent, 256)
	buffer := make([]byte, len(batch)*unix.SizeofInotifyEvent)
	for wait.Sleep(ctx, trimInterval) {
		size, err := events.Read(buffer)
		if err != nil {
			return
		}
		received := batch[:size/unix.SizeofInotifyEvent]
		_, _ = binary.Decode(buffer, binary.NativeEndian, received) // the buffer is large enough
		for _, event := range received {
			if event.Mask&unix.IN_Q_OVERFLOW != 0 {
				r.each(r.trim)
			} else if f := r.growth.subject(event); f != nil {
				r.trim(f)
			}
		}
	}
}

func (w *growthWatch) reset(inotify int, watched map[int32]*files) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inotify, w.watched = inotify, watched
}

// subject returns the files that an event is about. The kernel ends a watch when its file is gone.
func (w *growthWatch) subject(event unix.InotifyEvent) *files {
	w.mu.Lock()
	defer w.mu.Unlock()
	if event.Mask&unix.IN_IGNORED != 0 {
		delete(w.watched, event.Wd)
	}
	return w.watched[event.Wd]
}

func (r *Root) watchGrowth(f *files) {
	w := &r.growth
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watched == nil {
		return
	}
	const changes = unix.IN_MODIFY | unix.IN_ATTRIB
	descriptor, err := unix.InotifyAddWatch(w.inotify, filepath.Join(f.dir, usageName), changes)
	if err != nil {
		r.log.Warn("cannot watch a usage file; it is truncated only once the disk is full", "grant", f.id, "error", err)
		return
	}
	w.watched[int32(descriptor)] = f
}

// trim takes back what a usage file has beyond its proper size: bytes, space that was only preallocated, and
// extended attributes, which on tmpfs use up inodes.
func (r *Root) trim(f *files) {
	file := f.usage.Load()
	var stat unix.Stat_t
	var attributes []string
	err := withDescriptor(file, func(fd int) error {
		attributes = userAttributes(fd)
		return unix.Fstat(fd, &stat)
	})
	const blockSize = 512
	grown := stat.Size > f.usageSize || stat.Blocks*blockSize > f.usageSize+allocationSlack
	if err != nil || !grown && len(attributes) == 0 {
		return
	}
	if !f.enlarged.Swap(true) {
		r.log.Warn("a tenant enlarged its usage file; truncating it", "grant", f.id)
	}
	// If this is given up on, it still happens when the tenant's write ends.
	_ = deadline.Run(context.Background(), &r.calls, "trim "+f.id, trimTimeout, func() error {
		for _, name := range attributes {
			_ = withDescriptor(file, func(fd int) error { return unix.Fremovexattr(fd, name) }) // it may have gone
		}
		return file.Truncate(min(stat.Size, f.usageSize))
	})
}

// userAttributes lists the extended attributes that anyone who may write a file can set.
func userAttributes(fd int) (names []string) {
	size, err := unix.Flistxattr(fd, nil)
	if err != nil || size == 0 {
		return nil
	}
	const maxListBytes = 64 << 10 // the kernel's
	list := make([]byte, maxListBytes)
	size, _ = unix.Flistxattr(fd, list)
	for name := range strings.SplitSeq(string(list[:max(size, 0)]), "\x00") {
		if strings.HasPrefix(name, "user.") {
			names = append(names, name)
		}
	}
	return names
}
