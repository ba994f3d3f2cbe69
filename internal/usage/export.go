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

// largestFigure keeps every sum of products finite.
const largestFigure = 1e12

func (e Export) check() error {
	if e.Version != exportVersion {
		return fmt.Errorf("its version is %d, and not %d", e.Version, exportVersion)
	}
	for i, r := range e.Records {
		if _, err := time.Parse(time.DateOnly, r.Day); err != nil {
			return fmt.Errorf("the day of record %d is %.40q, and not like 2026-01-31", i+1, r.Day)
		}
		if r.ID == "" || r.DeviceShares <= 0 {
			return fmt.Errorf("record %d has no id or no device_shares", i+1)
		}
		for name, figure := range map[string]float64{
			"shares": r.Shares, "device_shares": float64(r.DeviceShares), "cost_per_hour": r.CostPerHour, "held_ns": r.Held.Seconds(),
			"busy_seconds": r.BusySeconds, "throttled_seconds": r.ThrottledSeconds, "peak_compute_percent": r.PeakComputePercent,
		} {
			if figure < 0 || figure > largestFigure {
				return fmt.Errorf("the %s of record %d is negative, or far too large", name, i+1)
			}
		}
	}
	return nil
}
