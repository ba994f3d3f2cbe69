// Package report writes what the commands print.
package report

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/prorata-gpu/prorata/internal/base/escape"
)

// JSON writes a value as indented JSON.
func JSON(w io.Writer, value any) error {
	encoder := escape.NewJSONEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// Page is text with aligned columns. The zero value is an empty page.
type Page struct {
	text strings.Builder
}

// Row adds a line of cells. They are users' text, so whatever would act on a terminal is escaped.
func (p *Page) Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = escape.Line(fmt.Sprint(cell))
	}
	p.text.WriteString(strings.Join(texts, "\t") + "\n")
}

func (p *Page) warnings(warnings []string) {
	if len(warnings) > 0 {
		p.Row()
	}
	for _, warning := range warnings {
		p.Row("warning: " + warning)
	}
}

// Write aligns the columns of neighbouring rows, and writes the page.
func (p *Page) Write(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, p.text.String()); err != nil {
		return err
	}
	return table.Flush()
}

// Warning writes a line for a command's standard error.
func Warning(w io.Writer, message string) {
	_, _ = fmt.Fprintln(w, "prorata: warning:", escape.Line(message)) // there is nowhere to report a failure
}

// Error writes why a command failed, for its standard error.
func Error(w io.Writer, err error) {
	_, _ = fmt.Fprintln(w, "prorata:", escape.Lines(err.Error())) // there is nowhere to report a failure
}
