// Package statefile reads and writes the versioned JSON files in which daemons keep their state. A write is
// atomic and durable. What to do about a damaged file is up to the caller.
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

// maxBytes is far more than any daemon writes.
const maxBytes = 512 << 20

var (
	// ErrDamaged means that a file is not JSON of the expected form.
	ErrDamaged = errors.New("damaged")
	// ErrNewer means that a file was written in a format that this release does not know.
	ErrNewer = errors.New("from a newer prorata")
)

// Header is embedded in the type of each file.
type Header struct {
	Version int `json:"version"`
}

func (h Header) version() int { return h.Version }

// Content is a pointer to a type that embeds a [Header].
type Content interface{ version() int }

// Load reads a file whose format is from 1 to newest. The error for a missing file matches [os.ErrNotExist].
func Load(path string, newest int, content Content) error {
	if info, err := os.Stat(path); err == nil && info.Size() > maxBytes {
		return Damaged(path, fmt.Sprintf("it is larger than the limit of %d MiB", maxBytes>>20))
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// A value of the wrong type does not stop the decoder, so a newer format's version is read in any case.
	err = json.Unmarshal(data, content)
	switch version := content.version(); {
	case version > newest:
		return fmt.Errorf("%s is %w: it has format %d, and this prorata reads up to %d",
			path, ErrNewer, version, newest)
	case err != nil:
		return Damaged(path, err.Error())
	case version < 1:
		return Damaged(path, "it has no format version")
	}
	return nil
}

// Damaged returns the error for a file that fails a check of the caller's own.
func Damaged(path, cause string) error {
	return fmt.Errorf("%s is %w (%s)", path, ErrDamaged, cause)
}

// Save replaces a file, which only its owner can read. Only one writer may work on a path at a time.
func Save(path string, content Content) error {
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return fsutil.Write(path, append(data, '\n'), 0o600)
}
