package grantdir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// Marks are the changes that take effect even when the ledger cannot be saved. So after a restart, a grant's
// limits file has the last word on them.
type Marks struct {
	Ended, Frozen bool
}

// Restore makes the root match a ledger: it recreates the directories that a reboot has taken, and deletes
// those that a crash has left. It returns each grant's marks, by its ID.
func (r *Root) Restore(grants []ledger.Grant) (map[string]Marks, error) {
	if err := r.removeOrphans(grants); err != nil {
		return nil, err
	}
	marks := map[string]Marks{}
	for _, grant := range grants {
		var err error
		marks[grant.ID], err = r.restore(grant)
		if err != nil {
			return nil, fmt.Errorf("cannot restore grant %s: %w", grant.ID, err)
		}
	}
	return marks, nil
}

func (r *Root) removeOrphans(grants []ledger.Grant) error {
	entries, err := os.ReadDir(r.path)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, grant := range grants {
		known[r.dirOf(grant)] = true
	}
	var orphans []*files
	for _, entry := range entries {
		dir := filepath.Join(r.path, entry.Name())
		if !entry.IsDir() || known[dir] {
			continue
		}
		orphan := &files{dir: dir}
		defer orphan.close()
		_ = orphan.open() // a directory that was never finished lacks its files
		// A grant is marked as ended before it leaves the ledger, so this one belongs to another ledger.
		if limits, err := readLimits(dir); orphan.inUse() && (err != nil || limits.State == stateActive) {
			id, _, _ := strings.Cut(entry.Name(), "-")
			return fmt.Errorf("grant %s in %s is in use but is not in the ledger; "+
				"start the hypervisor with the --state-dir that the grant was created with, or stop its tenant",
				id, r.path)
		}
		orphans = append(orphans, orphan)
	}
	for _, orphan := range orphans {
		_ = orphan.markEnded() // one that cannot be marked is not in use
		if err := r.removeDir(orphan.dir, false); err != nil {
			return fmt.Errorf("cannot clean up %s: %w", r.path, err)
		}
	}
	return nil
}

func (r *Root) restore(grant ledger.Grant) (Marks, error) {
	openErr := r.adopt(grant)
	f, marks := r.filesOf(grant), Marks{Frozen: grant.Frozen}
	if limits, err := readLimits(f.dir); err == nil {
		marks = Marks{Ended: limits.State == stateEnded, Frozen: limits.Frozen != 0}
	}
	if marks.Ended {
		return marks, nil
	}

	// A crash may have come between the ledger and the file. If these fail, the directory is not intact.
	grant.Frozen = marks.Frozen
	_ = r.Update(grant)
	_ = f.editLimits(wakeTenant, stopTimeSlicing)
	leased := errors.Is(openErr, unix.EWOULDBLOCK)
	if leased || f.inUse() || f.isIntact(grant) {
		return marks, nil // a directory that is in use must never be replaced
	}
	if err := r.Remove(grant); err != nil {
		return marks, err
	}
	return marks, r.Create(grant)
}

// isIntact reports whether the files are as a grant's record would make them.
func (f *files) isIntact(grant ledger.Grant) bool {
	want, wantErr := limitsOf(grant)
	got, gotErr := readLimits(f.dir)
	usage, usageErr := os.Stat(filepath.Join(f.dir, usageName))
	if errors.Join(wantErr, gotErr, usageErr) != nil {
		return false
	}
	got.Generation = 0
	return *got == *want && usage.Size() >= headerSize
}

func readLimits(dir string) (*limitsFile, error) {
	file, err := openIn(dir, limitsName, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var limits limitsFile
	if err := binary.Read(file, binary.NativeEndian, &limits); err != nil {
		return nil, err
	}
	if limits.Magic != limitsMagic {
		return nil, errDamaged
	}
	return &limits, nil
}
