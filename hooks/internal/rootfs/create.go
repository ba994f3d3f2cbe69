package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// createFunc creates a name in a directory. It fails if the name exists, even as a symbolic link.
type createFunc func(dir int, name string) error

func makeDir(dir int, name string) error { return unix.Mkdirat(dir, name, 0o755) }

func makeFile(data []byte) createFunc {
	return func(dir int, name string) error {
		const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_NOFOLLOW | unix.O_CLOEXEC
		created, err := unix.Openat(dir, name, flags, 0o644)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(created), name)
		_, err = file.Write(data)
		return errors.Join(err, file.Close())
	}
}

// runIn creates a name in a directory. A file system that was mounted in a user namespace has no uid for the host's
// root and returns EOVERFLOW, so the call is then repeated with the fsuid and fsgid of the directory's owner.
func (fn createFunc) runIn(dir *os.File, name string) error {
	err := fn(fd(dir), name)
	if !errors.Is(err, unix.EOVERFLOW) {
		return err
	}
	stat, err := statOf(dir)
	if err != nil {
		return err
	}
	gid, _ := unix.SetfsgidRetGid(int(stat.Gid))
	uid, _ := unix.SetfsuidRetUid(int(stat.Uid))
	return errors.Join(fn(fd(dir), name), unix.Setfsuid(uid), unix.Setfsgid(gid))
}

// ensureDir opens a directory, and creates it first if it is missing.
func (r *Root) ensureDir(name string) (*os.File, error) {
	dir, err := r.open(name, unix.O_DIRECTORY)
	if !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	if err := r.create(name, makeDir); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	dir, err = r.open(name, unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s in the image is a dangling symbolic link", name)
	}
	return dir, err
}

// create creates a path and its parent directories. It overlays a read-only parent to make it writable.
func (r *Root) create(name string, fn createFunc) error {
	dir, err := r.ensureDir(path.Dir(name))
	if err != nil {
		return err
	}
	defer closeFile(dir)
	err = fn.runIn(dir, path.Base(name))
	if errors.Is(err, unix.EROFS) {
		layer, overlayErr := r.overlay(dir)
		if overlayErr != nil {
			return fmt.Errorf("cannot create %s in a read-only directory: %w", name, overlayErr)
		}
		err = fn.runIn(layer, path.Base(name))
	}
	return pathError("make", name, err)
}

// Create makes a file that does not exist yet.
func (r *Root) Create(name string, data []byte) error {
	return r.create(name, makeFile(data))
}

// Symlink makes a link that does not exist yet.
func (r *Root) Symlink(target, name string) error {
	return r.create(name, func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
}

// Replace atomically writes a file into the container's own writable layer, so that the container can replace it later.
// It returns false, and changes nothing, if the path is read-only, in a volume, or a mount point.
func (r *Root) Replace(name string, data []byte) bool {
	dir, err := r.open(path.Dir(name), unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer closeFile(dir)
	if stat, err := statOf(dir); err != nil || !r.ownMounts[stat.Mnt_id] {
		return false
	}
	tempName := fmt.Sprintf(".prorata-%x", rand.Uint64())
	err = makeFile(data).runIn(dir, tempName)
	if err == nil {
		err = unix.Renameat(fd(dir), tempName, fd(dir), path.Base(name))
	}
	if err != nil {
		_ = unix.Unlinkat(fd(dir), tempName, 0) // it may never have been made
	}
	return err == nil
}
