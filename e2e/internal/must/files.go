package must

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Glob returns the paths that match a pattern, of which there must be some.
func Glob(t testing.TB, pattern ...string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(pattern...))
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s (%v)", filepath.Join(pattern...), err)
	}
	return paths
}

// Matches returns every match of a regular expression in some files, with its groups.
func Matches(t testing.TB, expression string, paths ...string) (matches [][]string) {
	t.Helper()
	for _, path := range paths {
		text, err := os.ReadFile(path)
		NoError(t, err)
		matches = append(matches, regexp.MustCompile(expression).FindAllStringSubmatch(string(text), -1)...)
	}
	return matches
}

// ReadFile returns a file's text.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	NoError(t, err)
	return string(data)
}

// WriteFile writes an executable file, and creates its directory.
func WriteFile(t testing.TB, path, text string) {
	t.Helper()
	NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	NoError(t, os.WriteFile(path, []byte(text), 0o755))
}

// Replace puts a file in another's place as an upgrade does, and returns what puts the other back.
func Replace(t testing.TB, path string, content []byte) (undo func()) {
	t.Helper()
	NoError(t, os.Rename(path, path+".before"))
	if content != nil {
		NoError(t, os.WriteFile(path+".draft", content, 0o755))
		// A copy made here could still be open in a child of another test, and then cannot be run.
		Succeed(t, exec.Command("install", path+".draft", path))
		NoError(t, os.Remove(path+".draft"))
	}
	return func() { NoError(t, os.Rename(path+".before", path)) }
}

// TempDir returns a directory that any user can enter and that is removed when the test ends.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := testbed.TempDir()
	NoError(t, err)
	t.Cleanup(func() { NoError(t, os.RemoveAll(dir)) })
	return dir
}
