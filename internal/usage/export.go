package usage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/textfile"
)

const (
	exportVersion  = 1
	maxExportBytes = 256 << 20
)

// Export is a file of records.
type Export struct {
	Version int          `json:"version"`
	Records []api.Record `json:"records"`
}

// NewExport returns the export of some records.
func NewExport(records []api.Record) Export { return Export{exportVersion, records} }

// Read returns the records in a file of one export, or of several that follow each other.
func Read(path string) (records []api.Record, err error) {
	data, err := textfile.Read(path, maxExportBytes)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	for exports := 0; ; exports++ {
		var export Export
		if err = decoder.Decode(&export); errors.Is(err, io.EOF) && exports > 0 {
			return records, nil
		} else if errors.Is(err, io.EOF) {
			err = errors.New("it is empty")
		} else if err == nil {
			err = export.check()
		}
		if err != nil {
			return nil, fmt.Errorf("%s is not what `prorata usage --export` writes: %w", path, err)
		}
		records = append(records, export.Records...)
	}
}

func (e Export) check() error {
	if e.Version != exportVersion {
		return fmt.Errorf("its version is %d, and not %d", e.Version, exportVersion)
	}
	for i, r := range e.Records {
		if _, err := time.Parse(time.DateOnly, r.Day); err != nil {
			return fmt.Errorf("the day of record %d is %.40q, and not like 2026-01-31", i+1, r.Day)
		}
		if r.ID == "" || r.DeviceShares <= 0 || r.Shares < 0 || r.Held < 0 || r.CostPerHour < 0 {
			return fmt.Errorf("record %d has no id, no device_shares, or a negative figure", i+1)
		}
	}
	return nil
}
