package textfile

import (
	"fmt"
	"io/fs"
	"os"
	"time"
)

// writerTimeout is how long a named pipe may be without a writer. A writer may take as long as it needs.
const writerTimeout = time.Second

// IsPipe reports whether a path leads to a pipe, whose content can be read only once.
func IsPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeNamedPipe
}

// Open is [os.Open], but fails on a named pipe that has no writer, where that would block for ever.
func Open(path string) (*os.File, error) {
	if !IsPipe(path) {
		return os.Open(path)
	}
	type result struct {
		file *os.File
		err  error
	}
	opened := make(chan result, 1)
	// An open cannot be cancelled. After a timeout this ends with the process, or when a writer comes.
	go func() {
		file, err := os.Open(path)
		opened <- result{file, err}
	}()
	select {
	case r := <-opened:
		return r.file, r.err
	case <-time.After(writerTimeout):
		return nil, fmt.Errorf("%s is a named pipe that nothing writes to; start its writer first, "+
			"or use a regular file", path)
	}
}
