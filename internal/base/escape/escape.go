// Package escape makes users' text, such as a job's name, inert wherever it is written: it cannot
// control a terminal, reorder the text around it, or run as a spreadsheet's formula.
package escape

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Line spells every character that is not printable as Go does, such as \n, \x1b or \u202e.
func Line(text string) string {
	return escapeExcept(text, "")
}

// Lines is [Line] for a message of several lines, whose line breaks and tabs stay.
func Lines(text string) string {
	return escapeExcept(text, "\n\t")
}

// isInert includes the joiners, without which Persian, Indic scripts and emoji are misspelled.
func isInert(r rune) bool {
	return strconv.IsGraphic(r) || r == '\u200c' || r == '\u200d'
}

func escapeExcept(text, kept string) string {
	needsEscape := func(r rune) bool { return !isInert(r) && !strings.ContainsRune(kept, r) }
	if utf8.ValidString(text) && !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	var result strings.Builder
	for _, r := range text { // an invalid byte comes as U+FFFD
		if needsEscape(r) {
			result.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			result.WriteRune(r)
		}
	}
	return result.String()
}

// JSON rewrites the unprintable characters that encoding/json leaves in strings as \u escapes. The
// result decodes to the same value.
func JSON(encoded []byte) []byte {
	needsEscape := func(r rune) bool { return r > '~' && !isInert(r) }
	if !bytes.ContainsFunc(encoded, needsEscape) {
		return encoded
	}
	var result []byte
	for _, r := range string(encoded) {
		if !needsEscape(r) {
			result = utf8.AppendRune(result, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			result = fmt.Appendf(result, `\u%04x`, unit)
		}
	}
	return result
}

// NewJSONEncoder returns an encoder whose output has passed through [JSON].
func NewJSONEncoder(w io.Writer) *json.Encoder {
	return json.NewEncoder(JSONWriter(w))
}

// JSONWriter applies [JSON] to each write, which must not end inside a character.
func JSONWriter(w io.Writer) io.Writer {
	return jsonWriter{w}
}

type jsonWriter struct{ out io.Writer }

func (w jsonWriter) Write(encoded []byte) (int, error) {
	if _, err := w.out.Write(JSON(encoded)); err != nil {
		return 0, err
	}
	return len(encoded), nil
}
