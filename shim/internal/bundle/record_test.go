package bundle

import (
	"os"
	"path/filepath"
	"testing"
)

func TestSavingKeepsFieldsThatAreNotKnown(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "config.json")
	const before = `{"future": [1e3], "process": {"env": ["A=1"], "rlimits": [{"hard": 18446744073709551615}]}, ` +
		`"linux": {"devices": [], "resources": null}}`
	const want = `{"future":[1e3],"linux":{"resources":{}},` +
		`"process":{"env":["A=2"],"rlimits":[{"hard":18446744073709551615}]}}`
	if err := os.WriteFile(path, []byte(before), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := (specFields{Env: []string{"A=2"}}).save(dir); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(path); string(got) != want {
		t.Fatalf("got %s (%v)", got, err)
	}
}
