// Package hypervisortest has what the tests of the hypervisor's components share: a fake vendor, a fake Nomad agent,
// child processes and assertions. It imports none of those components, so any of their tests can import it.
package hypervisortest

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"
)

// Sizes in bytes.
const (
	MiB = 1 << 20
	GiB = 1 << 30
)

// T is what [testing.T] and rapid's T have in common.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Log returns a logger that discards everything.
func Log() *slog.Logger { return slog.New(slog.DiscardHandler) }

// Must is for setup that cannot fail unless the test is broken.
func Must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// Check fails the test on an error.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Equal fails the test unless two values are equal.
func Equal[V comparable](t T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

// ErrorIs fails the test unless an error matches a target, which may be nil.
func ErrorIs(t T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s gives the error %v, want %v", what, got, want)
	}
}

// Contains fails the test unless a value prints with some text in it.
func Contains(t T, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); !strings.Contains(text, want) {
		t.Fatalf("%s is %q, which lacks %q", what, text, want)
	}
}

// Eventually polls for a condition. Its timeout only keeps a broken test from hanging.
func Eventually(t T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// TempDir returns a directory with a short path. It is in memory if the host allows, where fsync costs nothing.
func TempDir(t T) string {
	dir, err := os.MkdirTemp("/dev/shm", "prorata-")
	if err != nil {
		dir = Must(os.MkdirTemp("", "prorata-"))
	}
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	return dir
}

// BreakWrites makes every write of a state file fail, for root too, until the returned function is called.
func BreakWrites(t T, path string) (fix func()) {
	// A write goes to this name first, and a failed one removes only an empty directory.
	Check(t, os.MkdirAll(path+".new/occupied", 0o700))
	return func() { Check(t, os.RemoveAll(path+".new")) }
}
