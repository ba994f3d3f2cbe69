// Package unixsock opens Unix sockets without a window in which their permissions are too wide.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listen binds a socket with exactly perm, in place of any socket at the path. The caller must know that
// nobody serves the old one. Closing the listener leaves the file.
func Listen(path string, perm fs.FileMode) (*net.UnixListener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	// On Linux the file takes its initial mode from the socket, so others cannot connect before the Chmod below.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		return control(conn, func(fd int) error { return unix.Fchmod(fd, 0o600) })
	}}
	generic, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	listener := generic.(*net.UnixListener)
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, perm); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// WithAlias calls use with another path for a socket, which is valid during the call. The alias fits Linux's
// limit of 107 bytes however deep the directory lies, and keeps the directory's name out of /proc/net/unix.
func WithAlias(path string, use func(alias string) error) error {
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(dir) }()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path)))
}

// Peer returns the credentials of the process at the other end of a connection (SO_PEERCRED).
func Peer(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	err = control(raw, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	return peer, err
}

func control(conn syscall.RawConn, use func(fd int) error) error {
	var useErr error
	err := conn.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}
