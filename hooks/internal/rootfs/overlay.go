package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// overlay makes a read-only directory writable until [Root.makeOverlaysReadOnly], by mounting an overlayfs with a tmpfs
// upper layer on it. It returns the overlay. Submounts are mounted again on top, so that they stay visible.
func (r *Root) overlay(dir *os.File) (*os.File, error) {
	top, _ := r.dir.Stat()
	if info, err := dir.Stat(); err != nil || os.SameFile(info, top) {
		return nil, errors.Join(errors.New(
			"the root directory cannot be overlaid; add the missing directory to the image"), err)
	}
	submounts, err := submountsOf(dir)
	defer func() {
		for _, submount := range submounts {
			closeFile(submount.tree)
		}
	}()
	if err != nil {
		return nil, err
	}
	layer, err := r.newLayer(dir)
	if err != nil {
		return nil, err
	}
	r.layers = append(r.layers, layer)
	if err := attach(layer, dir); err != nil {
		return nil, pathError("mount an overlay on", dir.Name(), err)
	}
	for _, submount := range submounts {
		target, err := openAt(layer, submount.path, unix.O_NOFOLLOW, unix.RESOLVE_BENEATH|unix.RESOLVE_NO_SYMLINKS)
		if err != nil {
			return nil, err
		}
		if err := errors.Join(attach(submount.tree, target), target.Close()); err != nil {
			return nil, pathError("mount", submount.path, err)
		}
	}
	return layer, nil
}

// submount is a detached copy of a mount, with its path relative to the directory that is being overlaid.
type submount struct {
	path string
	tree *os.File
}

func submountsOf(dir *os.File) (submounts []submount, err error) {
	stat, err := statOf(dir)
	if err != nil {
		return nil, err
	}
	place, err := os.Readlink(procPath(dir))
	if err != nil {
		return nil, err
	}
	table, err := os.Open("/proc/thread-self/mountinfo")
	if err != nil {
		return nil, err
	}
	defer closeFile(table)
	mounts, err := mountinfo.GetMountsFromReader(table, nil)
	if err != nil {
		return nil, err
	}
	for _, mount := range mounts {
		below, ok := strings.CutPrefix(mount.Mountpoint, place+"/")
		if !ok || uint64(mount.Parent) != stat.Mnt_id {
			continue
		}
		source, err := openAt(dir, below, unix.O_NOFOLLOW, unix.RESOLVE_BENEATH|unix.RESOLVE_NO_SYMLINKS)
		if err != nil {
			return submounts, err
		}
		tree, err := cloneMount(source)
		closeFile(source)
		if err != nil {
			return submounts, pathError("copy the mount", below, err)
		}
		submounts = append(submounts, submount{below, tree})
	}
	return submounts, nil
}

// newLayer returns an overlayfs mount of a directory. Its upper layer is in a tmpfs that nothing else can reach.
func (r *Root) newLayer(lower *os.File) (*os.File, error) {
	stat, err := statOf(lower)
	if err != nil {
		return nil, err
	}
	tmpfs, err := newMount("tmpfs")
	if err != nil {
		return nil, err
	}
	defer closeFile(tmpfs)
	// overlayfs accepts only layers that are attached somewhere, but they may be detached once it has been created.
	place, err := r.ensureDir(path.Join(r.scratch, "layer"))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(attach(tmpfs, place), place.Close()); err != nil {
		return nil, err
	}
	defer func() { _ = unix.Unmount(procPath(tmpfs), unix.MNT_DETACH) }()
	err = errors.Join(unix.Mkdirat(fd(tmpfs), "upper", uint32(stat.Mode)&0o7777), makeDir(fd(tmpfs), "work"))
	if err != nil {
		return nil, err
	}
	_ = unix.Fchownat(fd(tmpfs), "upper", int(stat.Uid), int(stat.Gid), 0) // a user namespace may lack the owner
	return newMount("overlay", "lowerdir="+procPath(lower), "upperdir="+procPath(tmpfs)+"/upper",
		"workdir="+procPath(tmpfs)+"/work")
}

func newMount(kind string, options ...string) (*os.File, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", kind, err)
	}
	defer func() { _ = unix.Close(context) }()
	for _, option := range options {
		key, value, _ := strings.Cut(option, "=")
		err = errors.Join(err, unix.FsconfigSetString(context, key, value))
	}
	if err := errors.Join(err, unix.FsconfigCreate(context)); err != nil {
		return nil, fmt.Errorf("mount %s: %w", kind, err)
	}
	mount, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", kind, err)
	}
	return os.NewFile(uintptr(mount), kind), nil
}

// makeOverlaysReadOnly restores the read-only state of the directories that were overlaid.
func (r *Root) makeOverlaysReadOnly() (err error) {
	for _, layer := range r.layers {
		setErr := unix.MountSetattr(fd(layer), "", unix.AT_EMPTY_PATH,
			&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		err = errors.Join(err, os.NewSyscallError("mount_setattr", setErr), layer.Close())
	}
	return err
}
