// Package ledger has the record of a host's grants: the immutable [State] that readers share, and the file in
// which it survives a crash.
//
// Every save rewrites the whole file under a checksum. A ledger is small, and this way there is no damage that
// could pass for an older, valid state.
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
	"sync/atomic"

	"github.com/prorata-gpu/prorata/internal/base/fsutil"
	"github.com/prorata-gpu/prorata/internal/base/statefile"
)

// FormatVersion is the version of the file that this release reads and writes.
const FormatVersion = 1

const (
	fileName = "ledger.json"
	// markerName exists once a directory has had a ledger, so that a lost one is not taken for a first start.
	markerName = "initialized"
)

type envelope struct {
	statefile.Header
	SHA256 string          `json:"sha256"`
	Grants json.RawMessage `json:"grants"`
}

// Ledger holds the published state and its file. Anyone may call State. The other methods are for the
// allocator alone, one call at a time.
type Ledger struct {
	path  string
	state atomic.Pointer[State]
}

// Open reads the ledger of a state directory, or starts one in a directory that has never had one.
func Open(dir string) (*Ledger, error) {
	l := &Ledger{path: filepath.Join(dir, fileName)}
	marker := filepath.Join(dir, markerName)
	_, err := os.Stat(marker)
	initialized := err == nil

	grants, err := l.load()
	if errors.Is(err, fs.ErrNotExist) && initialized {
		err = statefile.Damaged(l.path, "it is missing")
	} else if errors.Is(err, fs.ErrNotExist) {
		err = l.Save(&State{})
	}
	switch {
	case errors.Is(err, statefile.ErrNewer):
		return nil, fmt.Errorf("the grant ledger %w; upgrade to the prorata version that wrote it", err)
	case errors.Is(err, statefile.ErrDamaged):
		return nil, fmt.Errorf("the grant ledger %w and was not modified; "+
			"restore it from a backup, or stop this host's GPU tenants and remove %s to start with no grants", err, dir)
	case err != nil:
		return nil, err
	}
	if !initialized {
		if err := fsutil.Write(marker, nil, 0o600); err != nil {
			return nil, err
		}
	}
	l.Publish(&State{Grants: grants})
	return l, nil
}

func (l *Ledger) load() (grants []Grant, err error) {
	var file envelope
	if err := statefile.Load(l.path, FormatVersion, &file); err != nil {
		return nil, err
	}
	if file.SHA256 != checksum(file.Grants) {
		return nil, statefile.Damaged(l.path, "its checksum does not match")
	}
	if err := json.Unmarshal(file.Grants, &grants); err != nil {
		return nil, statefile.Damaged(l.path, err.Error())
	}
	return grants, nil
}

func checksum(data []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// State implements [Reader].
func (l *Ledger) State() *State { return l.state.Load() }

// Publish makes a state the one that readers get.
func (l *Ledger) Publish(state *State) { l.state.Store(state) }

// Save returns once a state would survive a loss of power. After an error the file has this state or the one
// that it had before.
func (l *Ledger) Save(state *State) error {
	grants := state.Grants
	if grants == nil {
		grants = []Grant{} // a list, and not null
	}
	list, err := json.Marshal(grants)
	if err != nil {
		return err
	}
	// The checksum is of the list's exact bytes, so the envelope is put round them without encoding them again.
	head := fmt.Appendf(nil, `{"version":%d,"sha256":%q,"grants":`, FormatVersion, checksum(list))
	if err := fsutil.Write(l.path, slices.Concat(head, list, []byte("}\n")), 0o600); err != nil {
		return fmt.Errorf("cannot write the grant ledger: %w", err)
	}
	return nil
}
