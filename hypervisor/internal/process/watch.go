package process

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Watch tells which of many processes have exited, with one poll of their pidfds. Its zero value is ready for
// use, and it is safe for concurrent use.
//
// The pidfds only save work. A process that is not tracked, or whose pidfd is readable, is looked up in /proc.
// So no answer is wrongly "exited", even while another goroutine changes what is tracked.
type Watch struct {
	mu     sync.Mutex                       // held to replace pidfds, and never during a read of /proc
	pidfds atomic.Pointer[map[Identity]int] // never changed in place
	closed bool
}

func (w *Watch) tracked() map[Identity]int {
	if pidfds := w.pidfds.Load(); pidfds != nil {
		return *pidfds
	}
	return nil
}

// Close frees what the watch holds. It tracks nothing afterwards.
func (w *Watch) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	if pidfds := w.pidfds.Swap(nil); pidfds != nil {
		closeAll(slices.Collect(maps.Values(*pidfds)))
	}
}

func closeAll(pidfds []int) {
	for _, fd := range pidfds {
		_ = unix.Close(fd) // nothing was written
	}
}

// Track keeps a pidfd for each of these processes, and closes all others.
func (w *Watch) Track(ids []Identity) {
	wanted, opened, before := make(map[Identity]bool, len(ids)), map[Identity]int{}, w.tracked()
	for _, id := range ids {
		if _, ok := before[id]; !ok && !wanted[id] {
			if fd, err := id.openPidfd(); err == nil {
				opened[id] = fd
			}
		}
		wanted[id] = true
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		closeAll(slices.Collect(maps.Values(opened)))
		return
	}
	var unwanted []int
	next := opened
	for id, fd := range w.tracked() {
		if _, duplicate := opened[id]; duplicate || !wanted[id] {
			unwanted = append(unwanted, fd)
		} else {
			next[id] = fd
		}
	}
	if !maps.Equal(next, w.tracked()) {
		w.pidfds.Store(&next)
	}
	closeAll(unwanted)
}

// Exited returns those of some processes that are known to be gone. It takes no lock.
func (w *Watch) Exited(ids []Identity) map[Identity]bool {
	if len(ids) == 0 {
		return nil
	}
	pidfds, polls := w.tracked(), make([]unix.PollFd, len(ids))
	for i, id := range ids {
		polls[i] = unix.PollFd{Fd: -1, Events: unix.POLLIN}
		if fd, ok := pidfds[id]; ok {
			polls[i].Fd = int32(fd)
		}
	}
	_, err := unix.Poll(polls, 0)

	exited := map[Identity]bool{}
	for i, id := range ids {
		suspect := err != nil || polls[i].Fd < 0 || polls[i].Revents != 0
		if suspect && id.Exited() {
			exited[id] = true
		}
	}
	return exited
}

// openPidfd returns a pidfd that is surely this process's. The error is errExited if it is gone.
func (id Identity) openPidfd() (int, error) {
	fd, err := unix.PidfdOpen(id.PID, 0)
	if errors.Is(err, unix.ESRCH) {
		return -1, errExited
	} else if err != nil {
		return -1, err
	}
	// The process had this pid before the descriptor was opened. If it still has, the descriptor is its.
	if err := id.verify(); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Gone is a quick form of [Identity.Exited] for a process that was seen a moment ago. It reads nothing from
// /proc, where a process can stall the reader, and so takes a new process with the same pid for this one.
func (id Identity) Gone() bool {
	fd, err := unix.PidfdOpen(id.PID, 0)
	if err != nil {
		return id.Exited()
	}
	defer func() { _ = unix.Close(fd) }()
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return err == nil && ready > 0
}
