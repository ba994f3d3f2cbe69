package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/prorata-gpu/prorata/internal/files"
)

// imageControl is a binary in every image that needs no GPU. Running it shows whether the host can isolate a task.
const imageControl = "/gpu-check/true"

// driverLibrary matches what an image must lack, so that a tenant has the driver from prorata or not at all.
var driverLibrary = regexp.MustCompile(`^lib(cuda|cudadebugger|nvidia-.*)\.so`)

// image is the root file system of an exec task or a container. Python's directories are too large to copy, so
// they are to be mounted into it.
type image struct {
	dir string
	// program is the path of the job's program inside it.
	program string
}

func (b *bench) buildImage(j job) (image, error) {
	i := image{dir: filepath.Join(b.host.Dir, "image"), program: "/gpu-check/" + filepath.Base(j.program)}
	control, err := exec.LookPath("true")
	if err != nil {
		return i, err
	}
	libraries, err := b.linkedLibraries(control)
	if err != nil {
		return i, err
	}
	sources := map[string]string{i.program: j.program, imageControl: control}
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
		if err := copyFile(source, filepath.Join(i.dir, path)); err != nil {
			return i, err
		}
	}
	temporary := filepath.Join(i.dir, "tmp")
	return i, errors.Join(files.MkdirAll(temporary, 0o755), os.Chmod(temporary, fs.ModePerm|fs.ModeSticky))
}

// copyFile makes a copy that any user can read and run.
func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close() //nolint:errcheck // only read
	if err := files.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Chmod(0o755), target.Close())
}
