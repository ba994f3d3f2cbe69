package grantdir

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// Listen binds a grant's socket, in place of any that an earlier hypervisor has left. Any user may
// connect: the folder's name is the secret.
func (r Root) Listen(grant ledger.Grant) (*net.UnixListener, error) {
	dir, err := unix.Open(r.folder(grant), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(dir) }()
	// The folder's own path may be too long for a socket's address.
	path := fmt.Sprintf("/proc/self/fd/%d/%s", dir, socketName)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // by then the descriptor's number may be another folder's
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
