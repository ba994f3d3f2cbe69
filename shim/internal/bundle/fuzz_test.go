package bundle

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// The runtime must read what was saved, however the spec and the record of an earlier run are formatted.
func FuzzBundle(f *testing.F) {
	const spec = `{"ociVersion": "1.0.2", "later": [1], "process": {"env": ["A=1"], "cwd": "/"}, "mounts": ` +
		`[{"destination": "/dev/.prorata/a"}], "hooks": {}, `
	const previous = `{"before": {"env": ["A=0"]}, "after": {"env": ["A=1"], "rules": [{"allow": true}]}}`
	f.Add(spec+`"linux": {"resources": {"devices": [{"allow": true}]}}}`, previous)
	f.Add(spec+`"linux": {}}`, previous)
	f.Add(`{"ociVersion": "1.0.2", "Process": {"Env": ["A=1"]}, "LINUX": {"devices": [{"path": "/dev/a"}]}}`, "{}")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, config, previous string) {
		for name, text := range map[string]string{ocispec.ConfigName: config, recordName: previous} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		spec, err := ocispec.Load(dir)
		r, recordErr := readRecord(dir)
		if err != nil || recordErr != nil {
			return
		}
		r.undo(spec)
		want := fieldsOf(spec)
		want.Env = append(want.Env, "ADDED=1")
		want.Devices = nil
		if err := want.save(dir); err != nil && strings.Contains(err.Error(), "write it as") {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		spec, err = ocispec.Load(dir)
		if err != nil {
			t.Fatal(err)
		}
		got := fieldsOf(spec)
		if !reflect.DeepEqual(got.Env, want.Env) || len(got.Devices) > 0 ||
			!reflect.DeepEqual(keysOf(got.Mounts), keysOf(want.Mounts)) {
			t.Fatalf("the runtime reads %+v, want %+v", got, want)
		}
	})
}
