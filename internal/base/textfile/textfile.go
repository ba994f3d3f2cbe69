// Package textfile reads files up to a size limit. It never rewrites their content.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadBytes returns a file of at most maxBytes byte for byte. It is for another program's config file,
// which must be read as that program reads them.
func ReadBytes(path string, maxBytes int) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(maxBytes)+1))
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, TooLarge(path, maxBytes)
	}
	return data, nil
}

// TooLarge returns the error for a file of more than maxBytes.
func TooLarge(path string, maxBytes int) error {
	return fmt.Errorf("%s: the file is larger than the limit of %d MiB", path, maxBytes>>20)
}

// Read returns the text of a file of at most maxBytes. The file is UTF-8, or UTF-16 with a byte order mark.
func Read(path string, maxBytes int) ([]byte, error) {
	data, err := ReadBytes(path, maxBytes)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(decoder(), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if IsText(text) {
		return text, nil
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !IsText(line) {
			break
		}
	}
	return nil, fmt.Errorf("%s:%d: %w", path, number, ErrEncoding)
}

// NewReader decodes a stream as [Read] decodes a file. The caller limits its size and checks its text.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, decoder())
}

// NewCheckedReader is [NewReader] for a caller that cannot check the text: it fails at a byte that is
// not UTF-8, which a JSON decoder would silently replace.
func NewCheckedReader(r io.Reader) io.Reader {
	return transform.NewReader(r, transform.Chain(decoder(), encoding.UTF8Validator))
}

// ErrEncoding is the cause for bytes that are not text.
var ErrEncoding = errors.New("this is not UTF-8 or UTF-16 text with a byte order mark; save the file as UTF-8")

func decoder() transform.Transformer {
	return unicode.BOMOverride(transform.Nop)
}

// IsText reports whether decoded data is valid UTF-8 without NUL bytes.
func IsText(data []byte) bool {
	return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0
}
