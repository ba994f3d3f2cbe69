package process

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// KnownAs returns the process that has a pid in this process's pid namespace, which may lie below ours.
func (id Identity) KnownAs(pid int) (Identity, error) {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/pid", id.PID))
	if err != nil {
		return Identity{}, err
	}
	defer func() { _ = theirs.Close() }()
	info, err := theirs.Stat()
	if err != nil {
		return Identity{}, err
	}
	if ours, err := os.Stat("/proc/self/ns/pid"); err == nil && os.SameFile(ours, info) {
		return Identify(pid)
	}
	own, _, errno := unix.Syscall(unix.SYS_IOCTL, theirs.Fd(), unix.NS_GET_TGID_FROM_PIDNS, uintptr(pid))
	switch errno {
	case 0:
		return Identify(int(own))
	case unix.ESRCH:
		return Identity{}, errExited
	default:
		return Identity{}, fmt.Errorf(
			"cannot translate a PID from another namespace (requires Linux 6.11 or later): %w", errno)
	}
}

// OnePerMountNamespace returns the process with the lowest pid in each mount namespace that can be seen.
func OnePerMountNamespace() (found []Identity) {
	seen := map[string]bool{}
	pids := numbersIn("/proc")
	slices.Sort(pids)
	for _, pid := range pids {
		namespace, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid))
		if err != nil || seen[namespace] {
			continue
		}
		if id, err := Identify(pid); err == nil {
			seen[namespace] = true
			found = append(found, id)
		}
	}
	return found
}
