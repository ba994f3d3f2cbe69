package partition

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/statefile"
)

const (
	fileName      = "slices.json"
	formatVersion = 1
)

// record says that a slice with this ID and template, if there is one, is ours. It is on disk before
// the slice is made and until after it is destroyed, so unlike the ledger's it outlives its grant.
type record struct {
	Grant string `json:"grant"`
	UUID  string `json:"uuid"`
	device.Slice
}

func (r record) describes(slice device.Slice) bool {
	return slice.ID == r.ID && slice.Template == r.Template
}

type journalFile struct {
	statefile.Header
	Slices []record `json:"slices"`
}

// journal is safe for concurrent use.
type journal struct {
	path string

	mu      sync.Mutex
	records []record // replaced and never modified
}

func openJournal(dir string) (*journal, error) {
	path := filepath.Join(dir, fileName)
	var file journalFile
	switch err := statefile.Load(path, formatVersion, &file); {
	case errors.Is(err, statefile.ErrNewer):
		return nil, fmt.Errorf("%w; upgrade to the prorata version that wrote it", err)
	case errors.Is(err, statefile.ErrDamaged):
		return nil, fmt.Errorf("the vNPU journal %w and was not modified; restore it from a backup, "+
			"or remove it and manually destroy the vNPUs that belong to no grant in \"prorata status\"", err)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	return &journal{path: path, records: file.Slices}, nil
}

func (j *journal) of(uuid string) []record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.records), func(r record) bool { return r.UUID != uuid })
}

// add returns once the record is on disk. One that is there already is left as it is.
func (j *journal) add(r record) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if slices.Contains(j.records, r) {
		return nil
	}
	records := append(slices.Clip(j.records), r)
	if err := j.save(records); err != nil {
		return err
	}
	j.records = records
	return nil
}

// remove forgets a record even if the disk refuses, since its ID may now become somebody else's.
func (j *journal) remove(r record) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records = slices.DeleteFunc(slices.Clone(j.records), func(other record) bool { return other == r })
	return j.save(j.records)
}

func (j *journal) save(records []record) error {
	file := journalFile{statefile.Header{Version: formatVersion}, append([]record{}, records...)}
	if err := statefile.Save(j.path, file); err != nil {
		return fmt.Errorf("cannot write the vNPU journal: %w", err)
	}
	return nil
}
