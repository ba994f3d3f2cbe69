// Package textfile reads the text files that people write.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file of at most maxBytes as plain UTF-8, however an editor has saved it.
func Read(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(maxBytes)+1))
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB", path, maxBytes>>20)
	}

	// Without a byte order mark, UTF-16 shows in the zero half of the first character.
	unmarked := encoding.Nop
	if len(data) >= 2 && data[0] != 0 && data[1] == 0 {
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	} else if len(data) >= 2 && data[0] == 0 && data[1] != 0 {
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unmarked.NewDecoder()), data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}

	for _, swap := range [][2]string{{"\r\n", "\n"}, {"\r", "\n"}, {"\u00a0", " "}, {"\u200b", ""}, {"\ufeff", ""}} {
		data = bytes.ReplaceAll(data, []byte(swap[0]), []byte(swap[1]))
	}
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) || bytes.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' }) {
			return nil, fmt.Errorf("%s:%d: this is not UTF-8 or UTF-16 text; save the file as UTF-8", path, number)
		}
	}
	return data, nil
}
