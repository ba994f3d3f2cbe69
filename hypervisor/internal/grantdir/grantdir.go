// Package grantdir keeps the folders through which tenants learn their limits and report their use.
// The folders outlive the hypervisor, and their files are never replaced.
package grantdir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

const (
	// mountRoot is where the stub looks for grants in a tenant that has its own mounts.
	mountRoot = "/dev/.prorata"

	limitsName  = "limits"
	usageName   = "usage"
	socketName  = "socket"
	preloadName = "ld.so.preload"
)

// Root is the folder that holds the grants' folders. Anyone can pass through it, and only the
// hypervisor can list it.
type Root struct {
	dir     string
	preload []string
}

// NewRoot returns the root at an existing folder, for tenants that preload some libraries.
func NewRoot(dir string, preload []string) (Root, error) {
	for _, library := range preload {
		if strings.ContainsAny(library, " :\t\n$") {
			return Root{}, fmt.Errorf("the loader cannot preload %q, as its path has a space, colon or dollar sign; install prorata elsewhere", library)
		}
	}
	return Root{dir: dir, preload: preload}, os.Chmod(dir, 0o711)
}

func (r Root) folder(grant ledger.Grant) string {
	return filepath.Join(r.dir, grant.ID+"-"+grant.Secret)
}

// Create makes a grant's folder, whole or not at all.
func (r Root) Create(grant ledger.Grant) error {
	draft := r.folder(grant) + ".new"
	err := r.fill(draft, grant)
	if err == nil {
		err = os.Rename(draft, r.folder(grant))
	}
	if err != nil {
		return fmt.Errorf("make the grant's folder in %s: %w", r.dir, errors.Join(withoutPath(err), os.RemoveAll(draft)))
	}
	return nil
}

// withoutPath keeps a grant's secret out of messages.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func (r Root) fill(dir string, grant ledger.Grant) error {
	limits, err := encodeLimits(grant)
	if err != nil {
		return err
	}
	if err := fsutil.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, file := range []struct {
		name string
		data []byte
		perm fs.FileMode
	}{
		{limitsName, limits, 0o644},
		{usageName, emptyUsage(len(grant.Holdings)), 0o666},
		{preloadName, []byte(strings.Join(r.preload, "\n") + "\n"), 0o644},
	} {
		// No sync: a tenant does not outlive its host, and Restore mends what a power cut leaves.
		path := filepath.Join(dir, file.name)
		if err := os.WriteFile(path, file.data, file.perm); err != nil {
			return err
		}
		if err := os.Chmod(path, file.perm); err != nil {
			return err
		}
	}
	// Where the folder is mounted, this leads to the tenant's root. See giveOwnNames in the driver.
	return os.Symlink("../../..", filepath.Join(dir, "root"))
}

// Remove tells any process that is still on a grant that it has ended, and deletes its folder.
func (r Root) Remove(grant ledger.Grant) error {
	return remove(r.folder(grant))
}

func remove(dir string) error {
	limits, err := os.OpenFile(filepath.Join(dir, limitsName), os.O_WRONLY, 0)
	if err == nil {
		_, err = limits.WriteAt(binary.NativeEndian.AppendUint32(nil, stateEnded), stateOffset)
		err = errors.Join(err, limits.Close())
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return withoutPath(err)
	}
	return withoutPath(os.RemoveAll(dir))
}

// Restore makes the root match a ledger: it makes the folders that a reboot has taken, and deletes
// those that a crash has left.
func (r Root) Restore(grants []ledger.Grant) error {
	entries, err := os.ReadDir(r.dir)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, grant := range grants {
		known[r.folder(grant)] = true
	}
	var strays []string
	for _, entry := range entries {
		if dir := filepath.Join(r.dir, entry.Name()); entry.IsDir() && !known[dir] {
			strays = append(strays, dir)
		}
	}
	for _, dir := range strays {
		// A grant is ended before it leaves the ledger, so this one belongs to another ledger.
		if inUse(dir) {
			id, _, _ := strings.Cut(filepath.Base(dir), "-")
			return fmt.Errorf("grant %s in %s is in use but not in the ledger; give the --state-dir that it was made with, or stop its tenant", id, r.dir)
		}
	}
	for _, dir := range strays {
		if err := remove(dir); err != nil {
			return fmt.Errorf("clear %s: %w", r.dir, err)
		}
	}

	for _, grant := range grants {
		// A crash may have come between the ledger and the file. If this fails, the file is not intact.
		_ = r.update(grant, endTurns)
		if r.intact(grant) {
			continue
		}
		if err := errors.Join(r.Remove(grant), r.Create(grant)); err != nil {
			return fmt.Errorf("restore grant %s: %w", grant.ID, err)
		}
	}
	return nil
}

// intact reports whether a grant's folder can be left as it is, which it must be while in use.
func (r Root) intact(grant ledger.Grant) bool {
	dir := r.folder(grant)
	want, _ := encodeLimits(grant)
	limits, _ := os.ReadFile(filepath.Join(dir, limitsName))
	if len(limits) == len(want) {
		clear(limits[changesOffset:][:4])
	}
	usage, err := os.Stat(filepath.Join(dir, usageName))
	return inUse(dir) || (err == nil && usage.Size() >= headerSize && bytes.Equal(limits, want))
}
