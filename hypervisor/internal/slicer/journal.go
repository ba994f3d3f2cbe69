package slicer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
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
	Version int      `json:"version"`
	Slices  []record `json:"slices"`
}

// journal is safe for concurrent use.
type journal struct {
	path string

	mu      sync.Mutex
	records []record // replaced and never modified
}

func openJournal(dir string) (*journal, error) {
	path := filepath.Join(dir, fileName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &journal{path: path}, nil
	} else if err != nil {
		return nil, err
	}
	var file journalFile
	err = json.Unmarshal(data, &file)
	if file.Version > formatVersion {
		return nil, fmt.Errorf("%s has format %d, and this prorata reads up to %d; run the newer prorata that wrote it", path, file.Version, formatVersion)
	}
	if err == nil && file.Version < 1 {
		err = errors.New("it has no format version")
	}
	if err != nil {
		return nil, fmt.Errorf("the record of slices %s is damaged (%w) and was left as it is; restore it, "+
			"or remove it and destroy by hand the slices that no grant in `prorata status` has", path, err)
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
	data, err := json.Marshal(journalFile{formatVersion, append([]record{}, records...)})
	if err == nil {
		err = fsutil.Write(j.path, append(data, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("write the record of slices: %w", err)
	}
	return nil
}
