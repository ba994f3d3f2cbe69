package simulate

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

// Limits on a CSV file. Its size alone would not bound the work, since a cell can be a single comma.
const (
	maxCSVBytes = 64 << 20
	maxRowBytes = 64 << 10
	maxRows     = 1_000_000
	// maxLines and maxCells count blank ones too.
	maxLines = 2_500_000
	maxCells = 20_000_000
)

// lineReader hands out a file one line at a time, each ending in "\n", and enforces the limits on size.
type lineReader struct {
	path    string
	scanner *bufio.Scanner
	// number is that of the last line, and rowBytes the size of the lines since the row began.
	number, rowBytes, totalBytes int
	line, unread                 []byte
}

func newLineReader(path string, file io.Reader) *lineReader {
	scanner := bufio.NewScanner(textfile.NewReader(file))
	scanner.Buffer(make([]byte, maxRowBytes), maxRowBytes)
	scanner.Split(scanLines)
	return &lineReader{path: path, scanner: scanner}
}

// scanLines splits at "\n", "\r\n" and the lone "\r" of Excel's "CSV (Macintosh)".
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	switch {
	case end < 0 && atEOF && len(data) > 0:
		return len(data), data, nil
	case end < 0, data[end] == '\r' && end+1 == len(data) && !atEOF:
		return 0, nil, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	}
	return end + 1, data[:end], nil
}

func (r *lineReader) startRow() { r.rowBytes = 0 }

// next returns a line that is valid until the next call, or io.EOF.
func (r *lineReader) next() ([]byte, error) {
	scanned := r.scanner.Scan()
	r.line = append(append(r.line[:0], r.scanner.Bytes()...), '\n')
	r.number++
	r.totalBytes += len(r.line)
	if len(r.line) > 1 {
		r.rowBytes += len(r.line)
	}
	switch err := r.scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong) || r.rowBytes > maxRowBytes:
		return nil, fmt.Errorf("%s:%d: the row is longer than the limit of %d KiB; "+
			"check for a quote that is not closed",
			r.path, r.number, maxRowBytes>>10)
	case err != nil:
		return nil, err
	case !scanned:
		return nil, io.EOF
	case r.totalBytes > maxCSVBytes:
		return nil, textfile.TooLarge(r.path, maxCSVBytes)
	case r.number > maxLines:
		return nil, fmt.Errorf("%s: the file exceeds the limit of %d lines", r.path, maxLines)
	case !textfile.IsText(r.line):
		return nil, fmt.Errorf("%s:%d: %w", r.path, r.number, textfile.ErrEncoding)
	}
	return r.line, nil
}

// Read never returns more than one line, so that a CSV reader does not read ahead of its row.
func (r *lineReader) Read(buffer []byte) (int, error) {
	if len(r.unread) == 0 {
		line, err := r.next()
		if err != nil {
			return 0, err
		}
		r.unread = line
	}
	n := copy(buffer, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
