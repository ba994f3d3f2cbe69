package simulate

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

// row is a line of a CSV file. It keeps its first error, so that a caller need not check each cell.
type row struct {
	columns map[string]int
	cells   []string
	line    int
	err     error
	totals  totals
}

func (r *row) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

// isPadding includes the invisible characters that pasting, or joining two files, leaves around a cell.
func isPadding(r rune) bool { return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' }

func (r *row) text(column string) string {
	if at, ok := r.columns[column]; ok && at < len(r.cells) {
		return strings.TrimFunc(r.cells[at], isPadding)
	}
	return ""
}

// name returns a copy of a cell, which keeps the rest of the row from staying in memory.
func (r *row) name(column string) string {
	name := r.text(column)
	if name == "" {
		r.fail("%s is empty", column)
	}
	return strings.Clone(name)
}

// maxNumberBytes is more than the largest number takes in any format.
const maxNumberBytes = 40

// number reads a whole number from 0 to limit.
func (r *row) number(column string, limit uint64) uint64 {
	text := r.text(column)
	digits := text
	if !isDigits(text) && len(text) <= maxNumberBytes {
		digits = plainDigits(text)
	}
	value, err := strconv.ParseUint(digits, 10, 64)
	switch {
	case err != nil && ambiguousNumber.MatchString(text):
		r.fail("%s is %q, where the separator may mark thousands or decimals; write only digits",
			column, text)
	case err != nil || value > limit:
		r.fail("%s is %.40q, and must be a whole number from 0 to %d", column, text, limit)
	default:
		return value
	}
	return 0
}

// readCSV calls each for every row of a CSV file that is not blank. Columns are found by name, and unknown ones are
// ignored.
func readCSV(path string, l csvSchema, warn func(string), each func(*row)) error {
	file, err := textfile.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it is only read
	lines := newLineReader(path, file)
	head, err := findHeader(lines, l)
	if err != nil {
		return err
	}
	if head.warning != "" && warn != nil {
		warn(head.warning)
	}
	reader := newReader(lines, head.separator)
	r := row{columns: head.columns}
	for rows, cells := 0, 0; ; {
		lines.startRow()
		r.cells, err = reader.Read()
		if errors.Is(err, io.EOF) && rows == 0 {
			return fmt.Errorf("%s: there are no rows under the header", path)
		} else if errors.Is(err, io.EOF) {
			if r.totals.endInSum() && warn != nil {
				warn(fmt.Sprintf("%s:%d: the last row is the sum of those above, and is counted; "+
					"remove it if it is a totals row", path, r.totals.line))
			}
			return nil
		} else if parseErr, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("%s:%d: %w", path, head.line+parseErr.StartLine, parseErr.Err)
		} else if err != nil {
			return err
		}
		line, _ := reader.FieldPos(0)
		r.line = head.line + line
		cells += len(r.cells)
		switch filled := len(withoutBlankEnd(r.cells)); {
		case cells > maxCells:
			r.fail("the list exceeds the limit of %d cells; remove the columns that are not read", maxCells)
		case filled == 0 || r.repeatsHeader(l):
			continue
		case filled == 1 && strings.HasPrefix(r.cells[0], "```"):
			r.fail("the line is a Markdown code fence; remove it")
		case filled > head.width:
			r.fail("the row has %d cells and the header %d; quote a cell that contains %q",
				filled, head.width, head.separator)
		case rows >= maxRows:
			r.fail("the list exceeds the limit of %d rows", maxRows)
		default:
			each(&r)
		}
		if r.err != nil {
			return fmt.Errorf("%s:%d: row %.40q: %w", path, r.line, r.text(l.required[0]), r.err)
		}
		rows++
	}
}

// repeatsHeader detects a second header line, which is left when two files are concatenated.
func (r *row) repeatsHeader(l csvSchema) bool {
	name := l.required[0]
	number := l.required[1]
	return strings.EqualFold(r.text(name), name) && columnName(r.text(number)) == number
}

func newReader(text io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma = separator
	reader.FieldsPerRecord = -1
	reader.TrimLeadingSpace = separator != '\t'
	reader.ReuseRecord = true
	return reader
}

func withoutBlankEnd(cells []string) []string {
	for len(cells) > 0 && strings.TrimFunc(cells[len(cells)-1], isPadding) == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}
