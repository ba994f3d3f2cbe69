package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

// imageControl is a binary in every image that needs no GPU. Running it shows whether the host can isolate a task.
const imageControl = "/bin/true"

// driverLibrary matches what an image must lack, so that a tenant has the driver from prorata or not at all.
var driverLibrary = regexp.MustCompile(`^lib(cuda|cudadebugger|nvidia-.*)\.so`)

// buildImage returns the root file system of an exec task or a container. The job's directories may be too large
// to copy, so they are to be mounted into it.
func (b *bench) buildImage(j job) (root string, err error) {
	root = filepath.Join(b.host.Dir, "image")
	control, err := exec.LookPath("true")
	if err != nil {
		return "", err
	}
	libraries, err := b.linkedLibraries(control)
	if err != nil {
		return "", err
	}
	sources := map[string]string{imageControl: control}
	for _, path := range append(libraries, j.Files...) {
		sources[path] = path
	}
	optional := []string{"/etc/ld.so.cache", "/etc/passwd", "/etc/group"}
	for _, path := range libraries {
		// The driver's libraries need these parts of glibc, and the job may not have loaded them itself.
		for _, name := range []string{"libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"} {
			optional = append(optional, filepath.Join(filepath.Dir(path), name))
		}
	}
	for _, path := range optional {
		if _, err := os.Stat(path); err == nil {
			sources[path] = path
		}
	}
	for path, source := range sources {
		if driverLibrary.MatchString(filepath.Base(path)) {
			continue
		}
		if err := copyFile(source, filepath.Join(root, path)); err != nil {
			return "", err
		}
	}
	temporary := filepath.Join(root, "tmp")
	return root, errors.Join(fsutil.MkdirAll(temporary, 0o755), os.Chmod(temporary, fs.ModePerm|fs.ModeSticky))
}

// copyFile makes a copy that any user can read and run.
func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close() //nolint:errcheck // only read
	if err := fsutil.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Chmod(0o755), target.Close())
}

// mountReadOnly binds a directory at a new path. The mount is never writable, not for a moment, so that nothing
// that removes the tree around it can harm the original.
func mountReadOnly(dir, target string) error {
	if err := fsutil.MkdirAll(target, 0o755); err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(tree) //nolint:errcheck // nothing is written through it
	// Private, so that unmounting it cannot reach the mounts under the original.
	attributes := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes); err != nil {
		return os.NewSyscallError("mount_setattr", err)
	}
	err = unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	return os.NewSyscallError("move_mount", err)
}
