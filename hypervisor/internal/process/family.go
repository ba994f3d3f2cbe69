package process

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Parent returns the process's parent, if it has one that can be seen.
func (id Identity) Parent() (Identity, bool) {
	self, pid, err := readStat(id.PID)
	if err != nil || !id.Is(self) {
		return Identity{}, false
	}
	parent, err := Identify(pid)
	// Had the parent's pid been reused in between, the process would by now have another parent.
	self, again, _ := readStat(id.PID)
	return parent, err == nil && id.Is(self) && again == pid
}

// Kill sends SIGKILL through a pidfd, so never to another process that has reused the pid. It reports whether
// the process was still there.
func (id Identity) Kill() (bool, error) {
	fd, err := id.openPidfd()
	if errors.Is(err, errExited) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("cannot open a pidfd (requires Linux 5.3 or later): %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	err = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
	if errors.Is(err, unix.ESRCH) {
		return false, nil
	}
	return err == nil, err
}
