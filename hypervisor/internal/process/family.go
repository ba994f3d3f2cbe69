package process

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of start times. Linux fixes it for user space, whatever the kernel's own rate.
const tick = 10 * time.Millisecond

// NextTick returns a start time that no process which exists now has reached.
func NextTick() (uint64, error) {
	var now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return uint64(now.Nano()/int64(tick)) + 1, err
}

// Parent returns the process's parent, if it has one that can be seen.
func (id Identity) Parent() (Identity, bool) {
	self, pid, err := readStat(id.PID)
	if err != nil || self != id {
		return Identity{}, false
	}
	parent, err := Identify(pid)
	// Had the parent's pid passed on in between, the process would by now have another parent.
	self, again, _ := readStat(id.PID)
	return parent, err == nil && self == id && again == pid
}

// Kill sends SIGKILL to the process, and never to an heir to its pid. It reports whether the process
// was still there.
func (id Identity) Kill() (bool, error) {
	fd, err := unix.PidfdOpen(id.PID, 0)
	if errors.Is(err, unix.ESRCH) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("open a pidfd, which needs Linux 5.3: %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	// The process had this pid before the descriptor was opened. If it still has, the descriptor is its.
	if now, err := Identify(id.PID); errors.Is(err, errExited) || (err == nil && now != id) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0); errors.Is(err, unix.ESRCH) {
		return false, nil
	}
	return err == nil, err
}
