package textfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func namedPipe(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAPipeWithoutAWriterIsRefused(t *testing.T) {
	t.Parallel()
	if _, err := Read(namedPipe(t), 1<<20); !strings.Contains(fmt.Sprint(err), "nothing writes to") {
		t.Errorf("got %v", err)
	}
}

func TestASlowWriterIsWaitedFor(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close() //nolint:errcheck // it is only read
	time.AfterFunc(writerTimeout*3/2, func() {
		_, _ = writer.WriteString("late") // the result shows a failure
		_ = writer.Close()
	})
	if text, err := Read(fmt.Sprint("/dev/fd/", reader.Fd()), 1<<20); err != nil || string(text) != "late" {
		t.Errorf("got %q, %v", text, err)
	}
}
