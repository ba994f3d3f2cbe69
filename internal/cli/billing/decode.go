package billing

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"golang.org/x/sync/errgroup"

	"github.com/prorata-gpu/prorata/api"
)

const (
	maxMetaKeys = 64
	// maxValue keeps every sum of products finite.
	maxValue = 1e12
	// batchBytes and maxDecoders bound the JSON that is in memory at once.
	batchBytes, maxDecoders = 256 << 10, 8
)

// jsonOptions make JSON v2 read what encoding/json does, at more than twice the speed.
var jsonOptions = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

type retention bool

const keepRecords, discardRecords retention = true, false

// decodeRecords decodes and checks a file's records in parallel. Of several errors it returns the file's first.
func decodeRecords(file io.Reader, keep retention) ([]api.Record, error) {
	decoders, ctx := errgroup.WithContext(context.Background())
	decoders.SetLimit(maxDecoders)
	var batches []*batch
	current := newBatch(1)
	submit := func() {
		full := current
		batches = append(batches, full)
		current = newBatch(full.first + len(full.ends))
		decoders.Go(func() error {
			full.decode(keep)
			return full.err
		})
	}
	scanErr := scan(file, func(record jsontext.Value) error {
		current.add(record)
		if current.text.Len() >= batchBytes {
			submit()
		}
		return ctx.Err()
	})
	submit()
	_ = decoders.Wait() // its error is the first in time, which need not be the first in the file

	var records [][]api.Record
	for _, b := range batches {
		if b.err != nil {
			return nil, b.err
		}
		records = append(records, b.records)
	}
	if scanErr != nil {
		return nil, scanErr
	}
	return slices.Concat(records...), nil
}

// batch is a run of consecutive records of a file.
type batch struct {
	// first is the number of the first record.
	first int
	// text has the records' JSON, and ends has the offset at which each record ends.
	text *bytes.Buffer
	ends []int

	records []api.Record
	err     error
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newBatch(first int) *batch {
	text := buffers.Get().(*bytes.Buffer)
	text.Reset()
	return &batch{first: first, text: text}
}

func (b *batch) add(record jsontext.Value) {
	b.text.Write(record)
	b.ends = append(b.ends, b.text.Len())
}

// decode replaces the JSON with records, or with an error.
func (b *batch) decode(keep retention) {
	defer buffers.Put(b.text)
	text := b.text.Bytes()
	ends := b.ends
	b.text, b.ends = nil, nil
	var record api.Record
	start := 0
	for i, end := range ends {
		record = unsetRecord()
		if err := json.Unmarshal(text[start:end], &record, jsonOptions); err != nil {
			b.err = fmt.Errorf("record %d: %w", b.first+i, explainType(err, "a record"))
			return
		}
		b.err = checkRecord(record, b.first+i)
		if b.err != nil {
			return
		}
		if keep {
			b.records = append(b.records, record)
		}
		start = end
	}
}

// explainType rewords the decoder's error for a value of the wrong type or range, which names Go's types.
func explainType(err error, what string) error {
	semanticErr, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	subject := cmp.Or(semanticErr.JSONPointer.LastToken(), what)
	if semanticErr.JSONKind == '0' && len(semanticErr.JSONValue) > 0 {
		return fmt.Errorf("%.40s cannot be the number %.40s: it is out of range, or not in plain digits",
			subject, semanticErr.JSONValue)
	}
	kinds := map[jsontext.Kind]string{
		'"': "string",
		'0': "number",
		't': "bool",
		'f': "bool",
		'{': "object",
		'[': "array",
	}
	return fmt.Errorf("%.40s cannot be a JSON %s", subject, kinds[semanticErr.JSONKind])
}

// unsetRecord has sentinel values in the fields from which sums and advice are computed. Decoding leaves the field of a
// missing key unchanged, which distinguishes it from zero.
func unsetRecord() api.Record {
	return api.Record{
		Held:  math.MinInt64,
		Terms: api.Terms{Shares: math.NaN(), ShareBytes: math.MaxUint64, CostPerHour: math.NaN()},
		Use:   api.Use{PeakMemoryBytes: math.MaxUint64, PeakComputePercent: math.NaN(), BusySeconds: math.NaN()},
	}
}

func checkRecord(r api.Record, number int) error {
	if _, err := time.Parse(time.DateOnly, r.Day); err != nil {
		return fmt.Errorf("the day of record %d is %.40q, but must be a date such as 2026-01-31", number, r.Day)
	}
	if len(r.Meta) > maxMetaKeys {
		return fmt.Errorf("record %d has more than %d meta keys", number, maxMetaKeys)
	}
	for _, field := range []struct {
		key     string
		missing bool
		value   float64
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
		{"swap_factor", false, r.SwapFactor},
		{"swap_region_shares", false, float64(r.SwapRegionShares)},
		{"requested.compute_percent", false, r.Requested.ComputePercent},
		{"requested.tflops", false, r.Requested.TFLOPS},
		{"requested.device_tflops", false, r.Requested.DeviceTFLOPS},
	} {
		if field.missing {
			return fmt.Errorf("record %d has no %s", number, field.key)
		}
		if field.value < 0 || field.value > maxValue {
			return fmt.Errorf("the %s of record %d is negative, or far too large", field.key, number)
		}
	}
	return nil
}
