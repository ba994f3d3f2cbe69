// Package fsutil makes files and directories with the guarantees that the os package leaves out.
package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Write replaces a file atomically, and returns once it would survive a loss of power. Its mode is
// exactly perm, whatever the umask. Only one writer may work on a path at a time.
func Write(path string, data []byte, perm fs.FileMode) error {
	temporary := path + ".new"
	err := writeAndSync(temporary, data, perm)
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary) // the next Write replaces it in any case
		return err
	}
	return syncParent(path)
}

// Remove deletes a file if it exists, and returns once the deletion would survive a loss of power.
func Remove(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return syncParent(path)
}

func syncParent(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func writeAndSync(path string, data []byte, perm fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, perm)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Chmod(perm), file.Sync(), file.Close())
}

// MkdirAll is [os.MkdirAll], except that the directories it makes have exactly perm, whatever the
// umask: tenants of any user must be able to pass through them.
func MkdirAll(path string, perm fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	if err := MkdirAll(filepath.Dir(path), perm); err != nil {
		return err
	}
	if err := os.Mkdir(path, perm); err != nil {
		return err
	}
	return os.Chmod(path, perm)
}
