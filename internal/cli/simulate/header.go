package simulate

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/prorata-gpu/prorata/internal/base/nearmiss"
)

// maxTitleLines is how far down the header may be.
const maxTitleLines = 20

// csvSchema has the columns of one kind of list.
type csvSchema struct {
	// required starts with the column that names a row.
	required []string
	// models is the one optional column.
	models string
}

// modelColumns are names under which people list GPU models. Ignoring such a column lets every job run on every GPU, so
// it causes a warning.
var modelColumns = []string{"gpu_spec", "model", "gpu_model", "gpu_type", "spec"}

type header struct {
	separator   rune
	columns     map[string]int
	line, width int
	// warning names a column that may have been meant for the models.
	warning string
}

// columnName ignores letter case, and how words are joined.
func columnName(cell string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(cell), func(r rune) bool {
		return unicode.IsSpace(r) || r == '_' || r == '-' || unicode.Is(unicode.Cf, r)
	}), "_")
}

// findHeader reads up to the first line that, with some separator, names all the required columns.
func findHeader(lines *lineReader, l csvSchema) (header, error) {
	missing := l.required
	for tried := 0; tried < maxTitleLines; {
		lines.startRow()
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return header{}, err
		}
		if len(bytes.Trim(line, " \t,;\n")) == 0 {
			continue
		}
		tried++
		for _, separator := range ",;\t|" {
			cells, _ := newReader(bytes.NewReader(line), separator).Read() // a title need not be valid CSV
			for i := range cells {
				cells[i] = columnName(cells[i])
			}
			isPresent := func(name string) bool { return slices.Contains(cells, name) }
			absent := slices.DeleteFunc(slices.Clone(l.required), isPresent)
			if len(absent) == 0 {
				columns, err := l.locate(cells)
				if err != nil {
					return header{}, fmt.Errorf("%s:%d: %w", lines.path, lines.number, err)
				}
				head := header{separator: separator, columns: columns, line: lines.number, width: len(cells)}
				if name, found := l.unreadModels(cells, modelColumns...); found {
					head.warning = fmt.Sprintf("%s:%d: %s", lines.path, lines.number, l.renameAdvice(name))
				}
				return head, nil
			}
			if len(absent) < len(missing) {
				missing = absent
			}
		}
	}
	return header{}, fmt.Errorf("%s: found no column %s; the file must be CSV, with a header that has %s",
		lines.path, strings.Join(missing, ", "), strings.Join(l.required, ", "))
}

// locate returns the position of each column that is read.
func (l csvSchema) locate(cells []string) (map[string]int, error) {
	columns := map[string]int{}
	for at, name := range cells {
		if _, repeated := columns[name]; repeated {
			return nil, fmt.Errorf("two columns are named %s", name)
		}
		if name == l.models || slices.Contains(l.required, name) {
			columns[name] = at
		}
	}
	// "mode" is one edit away from "model", but is an ordinary word and not a typo.
	if name, found := l.unreadModels(cells, l.models); found && name != "mode" {
		return nil, errors.New(l.renameAdvice(name))
	}
	return columns, nil
}

// unreadModels returns a column that resembles one of the names, in a list without its model column.
func (l csvSchema) unreadModels(cells []string, names ...string) (string, bool) {
	if slices.Contains(cells, l.models) {
		return "", false
	}
	for _, cell := range cells {
		if _, similar := nearmiss.Find(cell, names...); similar {
			return cell, true
		}
	}
	return "", false
}

func (l csvSchema) renameAdvice(column string) string {
	return fmt.Sprintf("the column %q is not read; rename it to %s if it has GPU models, "+
		"or else add an empty column %[2]s", column, l.models)
}
