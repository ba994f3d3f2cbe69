package textfile_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf8"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

func FuzzRead(f *testing.F) {
	for _, text := range []string{"a: 1\r\nb:\u00a02\u200b\r", "\ufeffa\ufeff", "\xff\xfea\x00\r\x00", "\x00a\x00b"} {
		f.Add([]byte(text))
	}
	path := filepath.Join(f.TempDir(), "file")
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		text, err := textfile.Read(path, 4<<20)
		if err != nil {
			return
		}
		if !utf8.Valid(text) || bytes.Contains(text, []byte{0}) {
			t.Fatalf("%q is not text", text)
		}
		if utf8.Valid(data) && !bytes.Equal(text, bytes.TrimPrefix(data, []byte("\ufeff"))) {
			t.Fatalf("%q was rewritten as %q", data, text)
		}
	})
}
