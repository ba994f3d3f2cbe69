package statefile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type names struct {
	Header
	Names []string `json:"names"`
}

func TestWhatIsSavedLoads(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names.json")
	if err := Load(path, 1, &names{}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	if err := Save(path, names{Header{1}, []string{"a"}}); err != nil {
		t.Fatal(err)
	}
	var got names
	if err := Load(path, 2, &got); err != nil || len(got.Names) != 1 || got.Names[0] != "a" {
		t.Errorf("loaded %+v, %v", got, err)
	}
}

func TestBadFilesAreToldApart(t *testing.T) {
	for text, want := range map[string]error{
		``:                              ErrDamaged,
		`{"version":1,"names":["a"`:     ErrDamaged,
		`{"version":1,"names":7}`:       ErrDamaged,
		`{"names":[]}`:                  ErrDamaged,
		`{"version":2,"names":[]}`:      ErrNewer,
		`{"names":{"a":1},"version":2}`: ErrNewer,
	} {
		path := filepath.Join(t.TempDir(), "names.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := Load(path, 1, &names{}); !errors.Is(err, want) {
			t.Errorf("%s gives %v, want %v", text, err, want)
		}
	}
}

func TestAHugeFileIsRefusedUnread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names.json")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, maxBytes+1)); err != nil {
		t.Fatal(err)
	}
	if err := Load(path, 1, &names{}); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "limit") {
		t.Errorf("it gives %v", err)
	}
}
