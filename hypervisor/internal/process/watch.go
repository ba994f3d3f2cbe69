package process

import (
	"sync"

	"golang.org/x/sys/unix"
)

// Watch tells which of many processes have exited, for one system call in all: it keeps a pidfd of each.
// Its zero value is ready for use, and it is safe for concurrent use.
type Watch struct {
	mu      sync.Mutex
	round   int
	watched map[Identity]*watched
}

type watched struct {
	fd    int // -1 if there is none
	gone  bool
	round int // in which it was last asked about
}

// Exited returns those of some processes that are known to be gone, and stops watching all others.
// So with none, it frees what the watch holds.
func (w *Watch) Exited(ids []Identity) map[Identity]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.round++; w.watched == nil {
		w.watched = map[Identity]*watched{}
	}
	states, polls := make([]*watched, len(ids)), make([]unix.PollFd, len(ids))
	for i, id := range ids {
		state := w.watched[id]
		if state == nil {
			state = &watched{fd: -1}
			w.watched[id] = state
		}
		if state.fd < 0 && !state.gone { // with no descriptor to be had, this reads /proc each time
			state.fd, state.gone = id.open()
		}
		state.round, states[i], polls[i] = w.round, state, unix.PollFd{Fd: int32(state.fd), Events: unix.POLLIN}
	}
	_, err := unix.Poll(polls, 0)

	exited := map[Identity]bool{}
	for i, state := range states {
		if state.gone = state.gone || polls[i].Revents != 0 || err != nil && ids[i].Exited(); state.gone {
			exited[ids[i]] = true
		}
	}
	for id, state := range w.watched {
		if state.fd >= 0 && (state.gone || state.round != w.round) {
			_ = unix.Close(state.fd) // nothing was written
			state.fd = -1
		}
		if state.round != w.round {
			delete(w.watched, id)
		}
	}
	return exited
}

// open returns a pidfd that is surely the process's, or else -1.
func (id Identity) open() (fd int, gone bool) {
	fd, err := unix.PidfdOpen(id.PID, 0)
	if err != nil {
		return -1, id.Exited()
	}
	if now, err := Identify(id.PID); err != nil || now != id {
		_ = unix.Close(fd)
		return -1, id.Exited()
	}
	return fd, false
}
