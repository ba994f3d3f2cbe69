package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Nomad removes an allocation's directory with whatever is mounted in it, which here is the user's Python.
func TestRemovingAChrootSparesWhatIsMountedInIt(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this test needs root")
	}
	original := filepath.Join(t.TempDir(), "torch")
	if err := os.WriteFile(original, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	host := &testbed.Host{Dir: filepath.Join(t.TempDir(), "with space")}
	target := filepath.Join(host.Dir, "task", "python")
	if err := mountReadOnly(filepath.Dir(original), target); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(target, "torch")); err != nil {
		t.Error(err)
	}
	if os.RemoveAll(host.Dir) == nil {
		t.Error("the mount was removed like any directory")
	}
	if err := host.RemoveDir(); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(original); err != nil {
		t.Error(err)
	}
}
