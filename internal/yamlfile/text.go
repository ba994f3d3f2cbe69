package yamlfile

import "github.com/prorata-gpu/prorata/internal/textfile"

// MaxBytes is the size of the largest file that is read.
const MaxBytes = 1 << 20

// ReadText returns a file of settings as plain UTF-8, however an editor has saved it.
func ReadText(path string) ([]byte, error) {
	return textfile.Read(path, MaxBytes)
}
