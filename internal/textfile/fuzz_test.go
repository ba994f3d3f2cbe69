package textfile_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf8"

	"github.com/prorata-gpu/prorata/internal/textfile"
)

func FuzzRead(f *testing.F) {
	for _, text := range []string{"a: 1\r\nb:\u00a02\r", "\ufeffa", "\xff\xfea\x00\r\x00", "\x00a\x00b"} {
		f.Add([]byte(text))
	}
	path := filepath.Join(f.TempDir(), "file")
	read := func(t *testing.T, data []byte) ([]byte, error) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return textfile.Read(path, 4<<20)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := read(t, data)
		if err != nil {
			return
		}
		if !utf8.Valid(text) || bytes.ContainsAny(text, "\x00\r\u00a0\u200b\ufeff") {
			t.Fatalf("%q is not plain text", text)
		}
		if again, err := read(t, text); err != nil || !bytes.Equal(again, text) {
			t.Fatalf("%q, saved again, reads as %q (%v)", text, again, err)
		}
	})
}
