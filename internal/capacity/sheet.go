package capacity

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/prorata-gpu/prorata/internal/textfile"
)

const (
	maxSheetBytes = 64 << 20
	maxRows       = 1_000_000
	// maxTitleLines is how far down the header may be.
	maxTitleLines = 20
)

// row is a line of a sheet. It keeps its first error, so that a caller need not check each cell.
type row struct {
	columns map[string]int
	cells   []string
	line    int
	err     error
}

func (r *row) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *row) text(column string) string {
	if at, ok := r.columns[column]; ok && at < len(r.cells) {
		return strings.TrimSpace(r.cells[at])
	}
	return ""
}

func (r *row) name(column string) string {
	name := r.text(column)
	if name == "" {
		r.fail("%s is empty", column)
	} else if slices.Contains([]string{"total", "totals", "grand_total", "subtotal", "sum"}, columnName(name)) {
		r.fail("this looks like the sum of other rows; remove it, or give it another name")
	}
	return name
}

var (
	// Three digits after a mark could be thousands, but any other run of zeros is a fraction.
	wholeNumber    = regexp.MustCompile(`^\+?(\d+)(?:[.,](?:0|00|0000+))?$`)
	groupedNumber  = regexp.MustCompile(`^[1-9]\d{0,2}(?:(?:[ '’\x{202f}]\d{3})+(?:[.,]00?)?|(?:,\d{3})+\.00?|(?:\.\d{3})+,00?|(?:,\d{3}){2,}|(?:\.\d{3}){2,})$`)
	exponentNumber = regexp.MustCompile(`^\d(?:[.,]\d{1,16})?[eE]\+?\d{1,2}$`)
	markedNumber   = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)
	fractionZeros  = regexp.MustCompile(`[.,]00?$`)
)

// number reads a whole number from 0 to limit.
func (r *row) number(column string, limit uint64) uint64 {
	text := r.text(column)
	value, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		value, err = strconv.ParseUint(plainDigits(text), 10, 64)
	}
	switch {
	case err != nil && markedNumber.MatchString(text):
		r.fail("%s is %q, where the mark may be for thousands or for decimals; write it with digits alone", column, text)
	case err != nil || value > limit:
		r.fail("%s is %.40q, and must be a whole number from 0 to %d", column, text, limit)
	default:
		return value
	}
	return 0
}

// plainDigits undoes a spreadsheet's number format, where that leaves no doubt.
func plainDigits(text string) string {
	if match := wholeNumber.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	if exponentNumber.MatchString(text) {
		exact, _ := new(big.Rat).SetString(strings.Replace(text, ",", ".", 1))
		return exact.RatString()
	}
	if groupedNumber.MatchString(text) {
		return strings.Join(strings.FieldsFunc(fractionZeros.ReplaceAllString(text, ""), func(r rune) bool { return !unicode.IsDigit(r) }), "")
	}
	return ""
}

// readSheet calls each for every row of a CSV file that is not blank. Columns are found by name, and
// others are passed over.
func readSheet(path string, required, optional []string, each func(*row)) error {
	text, err := textfile.Read(path, maxSheetBytes)
	if err != nil {
		return err
	}
	head, err := findHeader(text, required, optional)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	reader := newReader(head.rest, head.separator)
	for rows := 0; ; {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) && rows == 0 {
			return fmt.Errorf("%s: there are no rows under the header", path)
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if problem, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("%s:%d: %w", path, head.line+problem.StartLine, problem.Err)
		}
		line, _ := reader.FieldPos(0)
		r := row{columns: head.columns, cells: cells, line: head.line + line}
		switch filled := len(withoutBlankEnd(cells)); {
		case filled == 0 || columnName(r.text(required[0])) == required[0] && columnName(r.text(required[1])) == required[1]:
			continue // blank, or the header again where two lists were joined
		case filled > head.width:
			r.fail("the row has %d cells and the header %d; quote a cell that contains %q", filled, head.width, head.separator)
		case rows >= maxRows:
			r.fail("the list passes the limit of %d rows", maxRows)
		default:
			each(&r)
		}
		if rows++; r.err != nil {
			return fmt.Errorf("%s:%d: row %.40q: %w", path, r.line, r.text(required[0]), r.err)
		}
	}
}

func newReader(text []byte, separator rune) *csv.Reader {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	return reader
}

func withoutBlankEnd(cells []string) []string {
	for len(cells) > 0 && strings.TrimSpace(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

func columnName(cell string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(cell), func(r rune) bool { return unicode.IsSpace(r) || r == '_' || r == '-' }), "_")
}

type header struct {
	separator   rune
	columns     map[string]int
	line, width int
	// rest is the text below it.
	rest []byte
}

// findHeader finds the first line that, with some separator, names all the required columns.
func findHeader(text []byte, required, optional []string) (header, error) {
	missing := required
	for number, tried := 1, 0; len(text) > 0 && tried < maxTitleLines; number++ {
		var line []byte
		if line, text, _ = bytes.Cut(text, []byte("\n")); len(bytes.Trim(line, " \t,;")) > 0 {
			tried++
		}
		for _, separator := range ",;\t|" {
			cells, _ := newReader(line, separator).Read()
			for i := range cells {
				cells[i] = columnName(cells[i])
			}
			lacks := slices.DeleteFunc(slices.Clone(required), func(name string) bool { return slices.Contains(cells, name) })
			if len(lacks) == 0 {
				columns, err := locateColumns(cells, slices.Concat(required, optional))
				return header{separator, columns, number, len(cells), text}, err
			} else if len(lacks) < len(missing) {
				missing = lacks
			}
		}
	}
	return header{}, fmt.Errorf("found no column %s; the file must be CSV, with a header that has %s", strings.Join(missing, ", "), strings.Join(required, ", "))
}

func locateColumns(cells, names []string) (map[string]int, error) {
	columns := map[string]int{}
	for _, name := range names {
		if at := slices.Index(cells, name); at >= 0 && slices.Contains(cells[at+1:], name) {
			return nil, fmt.Errorf("two columns are named %s", name)
		} else if at >= 0 {
			columns[name] = at
		}
	}
	return columns, nil
}
