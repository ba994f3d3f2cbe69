package hypervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

// Home is a state directory and a control socket, locked so that no other hypervisor can use them.
type Home struct {
	// StateDir and Socket are absolute paths.
	StateDir, Socket string

	// grantsDir lies beside the socket by default, and like it need not survive a reboot.
	grantsDir string
	locks     []*os.File
}

// Claim makes the directories and locks them. The locks go with the process, however it ends.
func Claim(stateDir, socket string) (*Home, error) {
	return ClaimApart(stateDir, socket, "")
}

// ClaimApart is [Claim] with the grants' directories, and so their sockets, under socketsDir and not beside the
// control socket. An empty socketsDir means beside it.
func ClaimApart(stateDir, socket, socketsDir string) (*Home, error) {
	stateDir, stateErr := filepath.Abs(stateDir)
	socket, socketErr := filepath.Abs(socket)
	beside := strings.TrimSuffix(socket, ".sock") + ".grants"
	// It is always a directory of our own, as whatever is in it and not in the ledger is deleted.
	grantsDir, grantsErr := filepath.Abs(filepath.Join(cmp.Or(socketsDir, filepath.Dir(beside)), filepath.Base(beside)))
	if err := cmp.Or(stateErr, socketErr, grantsErr); err != nil {
		return nil, err
	}
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(socket) > limit {
		return nil, fmt.Errorf("the socket path %s is longer than the %d bytes that Linux allows; "+
			"set PRORATA_SOCKET to a shorter path", socket, limit)
	}

	home := &Home{StateDir: stateDir, Socket: socket, grantsDir: grantsDir}
	if err := home.lock(home.StateDir); err != nil {
		return nil, errors.Join(fmt.Errorf("state directory %s: %w", home.StateDir, err), home.Close())
	}
	if err := home.lock(beside); err != nil {
		return nil, errors.Join(fmt.Errorf("control socket %s: %w", home.Socket, err), home.Close())
	}
	if home.grantsDir != beside {
		if err := home.lock(home.grantsDir); err != nil {
			return nil, errors.Join(fmt.Errorf("socket directory %s: %w", socketsDir, err), home.Close())
		}
	}
	return home, nil
}

// lock locks a file in a directory. The directory itself will not do: anyone who can open it could lock it.
func (h *Home) lock(dir string) error {
	if err := fsutil.MkdirAll(dir, 0o755); errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; run as root, or choose writable paths with --state-dir and PRORATA_SOCKET", err)
	} else if err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	h.locks = append(h.locks, file)
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New(
			"another hypervisor is using it; stop that one, or give this one its own --state-dir and PRORATA_SOCKET")
	}
	return err
}

// Close releases the locks.
func (h *Home) Close() error {
	var err error
	for _, file := range h.locks {
		err = errors.Join(err, file.Close())
	}
	h.locks = nil
	return err
}
