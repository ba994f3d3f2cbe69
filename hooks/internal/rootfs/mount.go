package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// IsHostFile reports whether a path in the container already resolves to the given file of the host.
func (r *Root) IsHostFile(hostPath, name string) bool {
	inside, err := r.Stat(name)
	outside, hostErr := os.Stat(hostPath)
	return err == nil && hostErr == nil && os.SameFile(inside, outside)
}

// Bind mounts a file or directory of the host at a path.
func (r *Root) Bind(hostPath, name string, readOnly bool) error {
	source, err := os.OpenFile(hostPath, unix.O_PATH, 0)
	if err != nil {
		return fmt.Errorf("cannot open the host file to mount at %s: %w",
			name, errors.Unwrap(err)) // the host path may be a secret
	}
	defer closeFile(source)
	return r.bind(source, name, readOnly)
}

// Rebind bind-mounts one path of the container at another, read-only.
func (r *Root) Rebind(from, name string) error {
	source, err := r.open(from, 0)
	if err != nil {
		return err
	}
	defer closeFile(source)
	return r.bind(source, name, true)
}

// MountContent mounts a read-only file with the given content at a path. An existing file is hidden, and not modified.
func (r *Root) MountContent(name string, data []byte) error {
	source := path.Join(r.scratch, path.Base(name))
	if err := r.Create(source, data); err != nil {
		return err
	}
	return r.Rebind(source, name)
}

func (r *Root) bind(source *os.File, name string, readOnly bool) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	target, err := r.mountPoint(name, info.IsDir())
	if err != nil {
		return err
	}
	defer closeFile(target)
	tree, err := cloneMount(source)
	if err != nil {
		return pathError("mount", name, err)
	}
	defer closeFile(tree)
	attributes := &unix.MountAttr{
		Attr_set:    unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV,
		Propagation: unix.MS_PRIVATE,
	}
	if readOnly {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	err = unix.MountSetattr(fd(tree), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes)
	if err == nil {
		err = attach(tree, target)
	}
	return pathError("mount", name, err)
}

// mountPoint opens a path to mount on, and creates it if it is missing. For a file it does not follow a symbolic link,
// so the mount covers the link itself.
func (r *Root) mountPoint(name string, isDir bool) (*os.File, error) {
	if isDir {
		return r.ensureDir(name)
	}
	target, err := r.open(name, unix.O_NOFOLLOW)
	if !errors.Is(err, fs.ErrNotExist) {
		return target, err
	}
	// Containers that share a root directory may race to make it.
	if err := r.Create(name, nil); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return r.open(name, unix.O_NOFOLLOW)
}

// cloneMount returns a detached bind mount of a file or directory.
func cloneMount(source *os.File) (*os.File, error) {
	tree, err := unix.OpenTree(fd(source), "",
		unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(tree), source.Name()), nil
}

func attach(tree, target *os.File) error {
	return unix.MoveMount(fd(tree), "", fd(target), "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// IsMountPoint reports whether something is mounted at a path.
func (r *Root) IsMountPoint(name string) bool {
	file, err := r.open(name, 0)
	if err != nil {
		return false
	}
	defer closeFile(file)
	stat, err := statOf(file)
	return err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
