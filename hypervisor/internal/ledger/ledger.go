// Package ledger keeps a host's grants in one file that survives any crash.
//
// Every change rewrites the whole file under a checksum. A ledger is small, and this way there is no
// damage that could pass for an older, valid state.
package ledger

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

// FormatVersion is the version of the file that this release reads and writes.
const FormatVersion = 1

const (
	fileName = "ledger.json"
	// markerName exists once a folder has had a ledger, so that a lost one is not taken for a first start.
	markerName = "initialized"
)

type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"`
	Grants  json.RawMessage `json:"grants"`
}

// Ledger is the set of live grants. It is not safe for concurrent use.
type Ledger struct {
	path    string
	grants  []Grant // oldest first; replaced and never modified, so that callers may keep it
	unsaved bool
}

// Open reads the ledger of a state folder, or starts one in a folder that has never had one.
func Open(dir string) (*Ledger, error) {
	l := &Ledger{path: filepath.Join(dir, fileName)}
	marker := filepath.Join(dir, markerName)
	_, unmarked := os.Stat(marker)

	data, err := os.ReadFile(l.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && unmarked != nil:
		err = l.save(nil)
	case errors.Is(err, fs.ErrNotExist):
		err = l.damaged("it is missing")
	case err == nil:
		err = l.decode(data)
	}
	if err == nil && unmarked != nil {
		err = fsutil.Write(marker, nil, 0o600)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Ledger) damaged(cause any) error {
	return fmt.Errorf("the ledger %s is damaged (%v) and was left as it is; restore it from a backup, "+
		"or stop this host's GPU tenants and remove %s to start with no grants", l.path, cause, filepath.Dir(l.path))
}

func checksum(data []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

func (l *Ledger) decode(data []byte) error {
	var file envelope
	switch err := json.Unmarshal(data, &file); {
	case file.Version > FormatVersion:
		return fmt.Errorf("the ledger %s has format %d, and this prorata reads up to %d; run the newer prorata that wrote it",
			l.path, file.Version, FormatVersion)
	case err != nil:
		return l.damaged(err)
	case file.Version < 1:
		return l.damaged("it has no format version")
	case file.SHA256 != checksum(file.Grants):
		return l.damaged("its checksum does not match")
	}
	if err := json.Unmarshal(file.Grants, &l.grants); err != nil {
		return l.damaged(err)
	}
	return nil
}

func (l *Ledger) save(grants []Grant) error {
	list, err := json.Marshal(append([]Grant{}, grants...))
	if err != nil {
		return err
	}
	data := fmt.Appendf(nil, `{"version":%d,"sha256":%q,"grants":%s}`+"\n", FormatVersion, checksum(list), list)
	// After a failure the file may hold either state, so it is written again when that is possible.
	l.unsaved = true
	if err := fsutil.Write(l.path, data, 0o600); err != nil {
		return fmt.Errorf("write the ledger: %w", err)
	}
	l.grants, l.unsaved = grants, false
	return nil
}

// Grants returns the grants, oldest first. The caller may keep the list but must not change it.
func (l *Ledger) Grants() []Grant {
	return l.grants
}

// Unchanged reports whether two results of Grants are of the same state of the ledger.
func Unchanged(a, b []Grant) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0])
}

// Find returns the grant with an ID.
func (l *Ledger) Find(id string) (Grant, bool) {
	if at := l.position(id); at >= 0 {
		return l.grants[at], true
	}
	return Grant{}, false
}

func (l *Ledger) position(id string) int {
	return slices.IndexFunc(l.grants, func(g Grant) bool { return g.ID == id })
}

// Add records a grant on disk, along with all unsaved changes. If it fails, the grant is not added.
func (l *Ledger) Add(grant Grant) error {
	return l.save(append(slices.Clip(l.grants), grant))
}

// Stage records a grant at once, and on disk at the next Add or Flush.
func (l *Ledger) Stage(grant Grant) {
	l.grants, l.unsaved = append(slices.Clip(l.grants), grant), true
}

// Remove drops a grant at once, and on disk at the next Add or Flush. So a full disk holds no
// capacity hostage, and at worst a crash brings back a grant that is then ended again.
func (l *Ledger) Remove(id string) {
	if at := l.position(id); at >= 0 {
		l.grants, l.unsaved = slices.Concat(l.grants[:at], l.grants[at+1:]), true
	}
}

// Update replaces the record with the same ID, if there still is one. It is saved as Remove is.
func (l *Ledger) Update(grant Grant) {
	if at := l.position(grant.ID); at >= 0 {
		l.grants, l.unsaved = slices.Clone(l.grants), true
		l.grants[at] = grant
	}
}

// Flush saves the changes that are not yet on disk.
func (l *Ledger) Flush() error {
	if !l.unsaved {
		return nil
	}
	return l.save(l.grants)
}
