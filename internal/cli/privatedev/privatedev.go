// Package privatedev gives a command on the host a private /dev, and leaves the rest of its file system unchanged.
package privatedev

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/device"
)

// Confine moves the calling thread, which must be locked, into a mount namespace whose /dev has the
// edits' nodes and none that they hide. Without the privilege for that it changes
// nothing and returns false.
func Confine(edits device.Edits) (confined bool, err error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); errors.Is(err, fs.ErrPermission) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("cannot create a mount namespace for the command: %w", err)
	}
	if err := replaceDev(edits); err != nil {
		return false, fmt.Errorf("cannot create a private /dev for the command: %w", err)
	}
	return true, nil
}

func replaceDev(edits device.Edits) error {
	// Slave propagation lets the host's later mounts appear here, and keeps these mounts from appearing on the host.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return os.NewSyscallError("mount /", err)
	}
	entries, err := os.ReadDir("/dev")
	if err != nil {
		return err
	}
	host, err := os.Open("/dev")
	if err != nil {
		return err
	}
	defer func() { _ = host.Close() }()
	if err := unix.Mount("tmpfs", "/dev", "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return os.NewSyscallError("mount /dev", err)
	}

	// The host's /dev is now hidden by the tmpfs, but is still reachable through the open descriptor.
	covered := func(path string) string {
		if filepath.Dir(path) != "/dev" {
			return path
		}
		return fmt.Sprintf("/proc/thread-self/fd/%d/%s", host.Fd(), filepath.Base(path))
	}
	for _, node := range edits.Nodes {
		if err := bind(covered(node.HostPath), node.Path); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		path := filepath.Join("/dev", entry.Name())
		isGranted := func(node device.Node) bool { return node.Path == path }
		if edits.Hides(path) || slices.ContainsFunc(edits.Nodes, isGranted) {
			continue
		}
		if err := bind(covered(path), path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// bind makes source appear at target, whatever kind of file it is.
func bind(source, target string) error {
	info, err := os.Lstat(source)
	switch {
	case err != nil:
		return err
	case info.Mode().Type() == fs.ModeSymlink:
		link, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	case filepath.Base(target) == "ptmx": // the kernel looks for pts beside the node, within its mount
		stat := info.Sys().(*syscall.Stat_t)
		return errors.Join(unix.Mknod(target, stat.Mode, int(stat.Rdev)), os.Chmod(target, info.Mode().Perm()))
	case info.IsDir():
		err = os.Mkdir(target, 0o755)
	default:
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return err
	}
	return os.NewSyscallError("mount "+target, unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""))
}
