package escape

import (
	"bufio"
	"io"
	"strings"
	"unicode"
)

// formulaStarts are the characters with which a cell becomes a formula. East Asian versions of Excel
// take the full-width ones too.
const formulaStarts = "=+-@＝＋－＠"

// WriteCSV writes rows that are safe against formula injection. A cell that could be a formula gets a leading
// apostrophe, which also applies to a negative number.
func WriteCSV(w io.Writer, rows [][]string) error {
	out := bufio.NewWriter(w)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, text := range row {
			cells[i] = escapeCell(text)
		}
		if _, err := out.WriteString(strings.Join(cells, ",") + "\n"); err != nil {
			return err
		}
	}
	return out.Flush()
}

func isPadding(r rune) bool { return unicode.IsSpace(r) || r == '"' }

// escapeCell quotes more than encoding/csv would. Where the list separator is a semicolon, a spreadsheet
// starts a new cell at each one, even between the quotes of a later column. So the text after a
// semicolon is guarded like the start of a cell.
func escapeCell(text string) string {
	parts := strings.Split(Line(text), ";")
	for i, part := range parts {
		if strings.IndexAny(strings.TrimLeftFunc(part, isPadding), formulaStarts) == 0 {
			parts[i] = "'" + part
		}
	}
	text = strings.Join(parts, ";")
	if strings.ContainsAny(text, `,;"`) || text != strings.TrimSpace(text) {
		return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	}
	return text
}
