package usage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"golang.org/x/text/encoding"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/textfile"
)

const (
	exportVersion  = 1
	maxExportBytes = 256 << 20
	// A file above largeExportBytes is checked to its end before any of its records is kept.
	largeExportBytes = 32 << 20
	// maxRecordBytes is far more than a hypervisor writes for one record.
	maxRecordBytes = 64 << 10
	// maxExports is how many may follow each other in one file, and maxOtherKeys how many keys each may
	// have that a later version adds.
	maxExports, maxOtherKeys = 10_000, 16
	maxMetaKeys              = 64
	// largestFigure keeps every sum of products finite.
	largestFigure = 1e12
)

// Export is a file of records.
type Export struct {
	Version int          `json:"version"`
	Records []api.Record `json:"records"`
}

// NewExport returns the export of some records.
func NewExport(records []api.Record) Export { return Export{exportVersion, records} }

// Read returns the records in a file of one export, or of several that follow each other. It checks
// each record as it arrives, so a bad file takes no longer than its good start.
func Read(path string) ([]api.Record, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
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
		err = scan(file, func(r api.Record) { records = append(records, r) })
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not what `prorata usage --export` writes: %w", path, err)
	}
	return records, nil
}

var errTruncated = errors.New("it ends in the middle of its JSON")

// checkLarge reads a file without keeping its records. A copy that was cut short, which is how a large
// export usually goes bad, is found at once.
func checkLarge(file io.ReaderAt, size int64) error {
	tail := make([]byte, 256)
	if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
		return err
	}
	tail = bytes.TrimRight(tail, " \t\r\n\x00") // UTF-16 has the zeros
	if len(tail) > 0 && !bytes.HasSuffix(tail, []byte("}")) {
		return errTruncated
	}
	return scan(io.NewSectionReader(file, 0, size), func(api.Record) {})
}

func scan(file io.Reader, each func(api.Record)) error {
	w := &window{source: textfile.NewCheckedReader(file)}
	reader := exportReader{window: w, decoder: json.NewDecoder(w), each: each}
	return reader.readAll()
}

// window keeps a JSON decoder from buffering more than one record's worth of a stream.
type window struct {
	source    io.Reader
	read, end int64
}

func (w *window) Read(buffer []byte) (int, error) {
	switch {
	case w.read > maxExportBytes:
		return 0, fmt.Errorf("it is larger than the limit of %d MiB", maxExportBytes>>20)
	case w.read >= w.end:
		return 0, fmt.Errorf("it has a value that is longer than the limit of %d KiB", maxRecordBytes>>10)
	}
	n, err := w.source.Read(buffer[:min(int64(len(buffer)), w.end-w.read)])
	w.read += int64(n)
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		err = textfile.ErrEncoding
	}
	return n, err
}

type exportReader struct {
	window  *window
	decoder *json.Decoder
	each    func(api.Record)
	records int
}

// advance lets the decoder read the next value.
func (e *exportReader) advance() { e.window.end = e.decoder.InputOffset() + maxRecordBytes }

func (e *exportReader) readAll() error {
	for exports := 0; ; exports++ {
		e.advance()
		token, err := e.decoder.Token()
		switch {
		case errors.Is(err, io.EOF) && exports == 0:
			return errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case token != json.Delim('{'):
			return errors.New(`an export is a JSON object with "version" and "records"`)
		case exports == maxExports:
			return fmt.Errorf("it passes the limit of %d exports in one file", maxExports)
		}
		err = e.readExport()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errTruncated
		} else if err != nil {
			return err
		}
	}
}

// readExport reads the rest of an object whose opening brace has been read.
func (e *exportReader) readExport() error {
	version, hasRecords, otherKeys := 0, false, 0
	for e.decoder.More() {
		e.advance()
		token, err := e.decoder.Token()
		if err != nil {
			return err
		}
		switch key, _ := token.(string); {
		case strings.EqualFold(key, "version") && version == 0:
			err = explainType(e.decoder.Decode(&version), key)
			if err == nil {
				err = checkVersion(version)
			}
		case strings.EqualFold(key, "records") && !hasRecords:
			hasRecords, err = true, e.readRecords()
		case strings.EqualFold(key, "version") || strings.EqualFold(key, "records"):
			err = fmt.Errorf("it has %q twice", key)
		case otherKeys == maxOtherKeys:
			err = fmt.Errorf("it has the unknown key %.40q, and %d others", key, otherKeys)
		default:
			otherKeys++
			err = e.decoder.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	if _, err := e.decoder.Token(); err != nil {
		return err
	}
	if version != 0 && !hasRecords {
		return errors.New(`it has no "records"`)
	}
	return checkVersion(version)
}

// explainType rewords the decoder's error for a value of the wrong type, which names Go's types.
func explainType(err error, what string) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	key := wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:]
	return fmt.Errorf("%s cannot be a JSON %.40s", cmp.Or(key, what), wrong.Value)
}

func checkVersion(version int) error {
	if version != exportVersion {
		return fmt.Errorf("its version is %d, and not %d", version, exportVersion)
	}
	return nil
}

func (e *exportReader) readRecords() error {
	token, err := e.decoder.Token()
	if err != nil || token == nil { // null is a host with no records
		return err
	}
	if token != json.Delim('[') {
		return errors.New(`its "records" is not a list`)
	}
	for e.decoder.More() {
		e.advance()
		e.records++
		record := unsetRecord()
		if err := e.decoder.Decode(&record); err != nil {
			return fmt.Errorf("record %d: %w", e.records, explainType(err, "a record"))
		}
		if err := checkRecord(record, e.records); err != nil {
			return err
		}
		e.each(record)
	}
	_, err = e.decoder.Token()
	return err
}

// unsetRecord has impossible values in the fields from which sums and advice are computed. Decoding
// leaves those of missing keys as they are, which tells them from zero.
func unsetRecord() api.Record {
	return api.Record{
		Held:  math.MinInt64,
		Terms: api.Terms{Shares: math.NaN(), ShareBytes: math.MaxUint64, CostPerHour: math.NaN()},
		Use:   api.Use{PeakMemoryBytes: math.MaxUint64, PeakComputePercent: math.NaN(), BusySeconds: math.NaN()},
	}
}

func checkRecord(r api.Record, number int) error {
	if _, err := time.Parse(time.DateOnly, r.Day); err != nil {
		return fmt.Errorf("the day of record %d is %.40q, and not like 2026-01-31", number, r.Day)
	}
	if len(r.Meta) > maxMetaKeys {
		return fmt.Errorf("record %d has more than %d meta keys", number, maxMetaKeys)
	}
	for _, field := range []struct {
		key     string
		missing bool
		figure  float64
	}{
		{"id", r.ID == "", 0},
		{"job", r.Job == "", 0},
		{"held_ns", r.Held == math.MinInt64, r.Held.Seconds()},
		{"shares", math.IsNaN(r.Shares), r.Shares},
		{"device_shares", r.DeviceShares == 0, float64(r.DeviceShares)},
		{"cost_per_hour", math.IsNaN(r.CostPerHour), r.CostPerHour},
		{"busy_seconds", math.IsNaN(r.BusySeconds), r.BusySeconds},
		{"share_bytes", r.ShareBytes == math.MaxUint64, 0},
		{"peak_memory_bytes", r.PeakMemoryBytes == math.MaxUint64, 0},
		{"peak_compute_percent", math.IsNaN(r.PeakComputePercent), r.PeakComputePercent},
		{"throttled_seconds", false, r.ThrottledSeconds},
	} {
		if field.missing {
			return fmt.Errorf("record %d has no %s", number, field.key)
		}
		if field.figure < 0 || field.figure > largestFigure {
			return fmt.Errorf("the %s of record %d is negative, or far too large", field.key, number)
		}
	}
	return nil
}
