package billing

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

const (
	// maxRecordBytes is far more than a hypervisor writes for one record.
	maxRecordBytes = 64 << 10
	// maxExports is how many may follow each other in one file, and maxOtherKeys how many keys each may
	// have that a later version adds.
	maxExports, maxOtherKeys = 10_000, 16
)

var errTruncated = errors.New("it ends in the middle of its JSON")

// scan checks the structure of a file of exports, and calls each with the JSON of every record. That JSON is
// valid only during the call.
func scan(file io.Reader, each func(jsontext.Value) error) error {
	w := &windowReader{source: textfile.NewCheckedReader(file)}
	s := scanner{windowReader: w, decoder: jsontext.NewDecoder(w, jsonOptions), each: each}
	err := s.exports()
	syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case w.err != nil:
		return w.err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errTruncated
	case isSyntax:
		return fmt.Errorf("it is not valid JSON after byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	return err
}

// windowReader limits how far a JSON decoder can read ahead, so that it buffers at most one record.
type windowReader struct {
	source    io.Reader
	read, end int64
	// err is why reading stopped early, before the decoder wraps it in its own message.
	err error
}

func (w *windowReader) Read(buffer []byte) (int, error) {
	switch {
	case w.read > maxExportBytes:
		w.err = fmt.Errorf("it is larger than the limit of %d MiB", maxExportBytes>>20)
		return 0, w.err
	case w.read >= w.end:
		w.err = fmt.Errorf("it has a value that is longer than the limit of %d KiB", maxRecordBytes>>10)
		return 0, w.err
	}
	n, err := w.source.Read(buffer[:min(int64(len(buffer)), w.end-w.read)])
	w.read += int64(n)
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		w.err = textfile.ErrEncoding
	} else if !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

type scanner struct {
	windowReader *windowReader
	decoder      *jsontext.Decoder
	each         func(jsontext.Value) error
}

// advance lets the decoder read the next value.
func (s *scanner) advance() { s.windowReader.end = s.decoder.InputOffset() + maxRecordBytes }

func (s *scanner) exports() error {
	for count := 0; ; count++ {
		s.advance()
		token, err := s.decoder.ReadToken()
		switch {
		case errors.Is(err, io.EOF) && count == 0:
			return errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case token.Kind() != '{':
			return errors.New(`an export is a JSON object with "version" and "records"`)
		case count == maxExports:
			return fmt.Errorf("it exceeds the limit of %d exports in one file", maxExports)
		}
		if err := s.export(); err != nil {
			return err
		}
	}
}

// export reads the rest of an object whose opening brace has been read.
func (s *scanner) export() error {
	version := 0
	hasRecords := false
	otherKeys := 0
	for {
		s.advance()
		token, err := s.decoder.ReadToken()
		if err != nil {
			return err
		}
		if token.Kind() == '}' {
			break
		}
		key := token.String()
		switch {
		case strings.EqualFold(key, "version") && version == 0:
			err = explainType(json.UnmarshalDecode(s.decoder, &version), key)
			if err == nil {
				err = checkVersion(version)
			}
		case strings.EqualFold(key, "records") && !hasRecords:
			hasRecords = true
			err = s.records()
		case strings.EqualFold(key, "version") || strings.EqualFold(key, "records"):
			err = fmt.Errorf("it has %q twice", key)
		case otherKeys == maxOtherKeys:
			err = fmt.Errorf("it has the unknown key %.40q, and %d others", key, otherKeys)
		default:
			otherKeys++
			err = s.decoder.SkipValue()
		}
		if err != nil {
			return err
		}
	}
	if version != 0 && !hasRecords {
		return errors.New(`it has no "records"`)
	}
	return checkVersion(version)
}

func checkVersion(version int) error {
	if version != exportVersion {
		return fmt.Errorf("its version is %d, but this prorata reads version %d", version, exportVersion)
	}
	return nil
}

func (s *scanner) records() error {
	token, err := s.decoder.ReadToken()
	if err != nil || token.Kind() == 'n' { // null is a host with no records
		return err
	}
	if token.Kind() != '[' {
		return errors.New(`its "records" is not a list`)
	}
	s.advance()
	for s.decoder.PeekKind() != ']' {
		record, err := s.decoder.ReadValue()
		if err != nil {
			return err
		}
		if err := s.each(record); err != nil {
			return err
		}
		s.advance()
	}
	_, err = s.decoder.ReadToken()
	return err
}
