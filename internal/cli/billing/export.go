package billing

import (
	"bytes"
	"fmt"
	"io"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

const (
	exportVersion  = 1
	maxExportBytes = 256 << 20
	// A file above largeExportBytes is checked to its end before any of its records is kept, so that a bad one
	// is refused in little memory.
	largeExportBytes = 32 << 20
)

// Export is a file of records.
type Export struct {
	Version int          `json:"version"`
	Records []api.Record `json:"records"`
}

// NewExport returns the export of some records.
func NewExport(records []api.Record) Export { return Export{exportVersion, records} }

// Read returns the records in a file of one export, or of several concatenated ones. It validates each record as it is
// read, so it stops at a bad file's first error.
func Read(path string) ([]api.Record, error) {
	file, err := textfile.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the usage export: %w", err)
	}
	defer file.Close() //nolint:errcheck // it is only read
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > maxExportBytes {
		return nil, textfile.TooLarge(path, maxExportBytes)
	}
	if info.Size() > largeExportBytes {
		err = checkLarge(file, info.Size())
	}
	var records []api.Record
	if err == nil {
		records, err = decodeRecords(file, keepRecords)
	}
	if err != nil {
		return nil, fmt.Errorf(`%s is not a valid file from "prorata usage --export": %w`, path, err)
	}
	return records, nil
}

// checkLarge validates a file without keeping its records. It checks the end first, because truncation is the usual
// fault of a large export.
func checkLarge(file io.ReaderAt, size int64) error {
	tail := make([]byte, 256)
	if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
		return err
	}
	tail = bytes.TrimRight(tail, " \t\r\n\x00") // UTF-16 text has zero bytes
	if len(tail) > 0 && !bytes.HasSuffix(tail, []byte("}")) {
		return errTruncated
	}
	_, err := decodeRecords(io.NewSectionReader(file, 0, size), discardRecords)
	return err
}
