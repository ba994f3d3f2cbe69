//go:build compat

package compat

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// TestGoldenGrantFilesStayInPlace checks that the files which a running tenant has mapped are neither replaced nor
// changed by a new hypervisor.
func TestGoldenGrantFilesStayInPlace(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		h := restoreGolden(t, released)
		files := map[string]os.FileInfo{}
		for _, path := range glob(t, h.runDir(), "control.grants/*/*") {
			// An open file keeps its inode's number from being used again.
			file, err := os.Open(path)
			check(t, err)
			t.Cleanup(func() { check(t, file.Close()) })
			files[path], err = file.Stat()
			check(t, err)
		}
		h.start(t, current)
		h.stop(t)

		for path, before := range files {
			after, err := os.Stat(path)
			if err != nil || !os.SameFile(before, after) {
				t.Errorf("%s was removed or replaced: %v", path, err)
			}
		}
		for _, golden := range glob(t, released.golden("run/control.grants/*")) {
			dir := filepath.Join(h.runDir(), "control.grants", filepath.Base(golden))
			assertKept(t, limitsFields(t, golden), limitsFields(t, dir))
			if !bytes.Equal(readFile(t, golden, "usage"), readFile(t, dir, "usage")) {
				t.Errorf("the usage file in %s has changed", dir)
			}
		}
	})
}

// TestGoldenGrantFilesAreRebuilt checks the files that a new hypervisor writes for a released stub to read, as it
// does for Nomad's grants after a reboot.
func TestGoldenGrantFilesAreRebuilt(t *testing.T) {
	const magicAndVersion = 8
	forEachRelease(t, func(t *testing.T, released build) {
		h := restoreGolden(t, released)
		check(t, os.RemoveAll(h.runDir()))
		h.start(t, current)
		status, err := h.Client().Status(t.Context())
		check(t, err)
		if len(status.Grants) == 0 {
			t.Fatal("none of Nomad's grants is left")
		}
		for _, grant := range status.Grants {
			dir := glob(t, h.runDir(), "control.grants", grant.ID+"-*")[0]
			golden := released.golden("run/control.grants", filepath.Base(dir))
			assertKept(t, limitsFields(t, golden), limitsFields(t, dir))
			was, now := readFile(t, golden, "usage"), readFile(t, dir, "usage")
			if len(now) < len(was) || !bytes.HasPrefix(now, was[:magicAndVersion]) {
				t.Errorf("the usage file in %s has another header, or is shorter", dir)
			}
		}
	})
}

// limitsFields lists the fields that version 1 of a grant's limits file has, less those that change at run time:
// the count of changes, and each device's time slice.
func limitsFields(t *testing.T, dir string) surface {
	const headerSize, deviceSize, devices = 64, 128, 16
	data := readFile(t, dir, "limits")
	if len(data) < headerSize+devices*deviceSize {
		t.Fatalf("the limits file in %s has only %d bytes", dir, len(data))
	}
	s := surface{}
	add := func(name string, offset, size int) {
		s["limits "+name] = fmt.Sprintf("%x", data[offset:offset+size])
	}
	add("magic and version", 0, 8)
	add("state", 8, 4)
	add("device count", 12, 4)
	add("id", 16, 16)
	add("frozen", 36, 4)
	for i := range devices {
		device, at := fmt.Sprint("device ", i), headerSize+i*deviceSize
		add(device+" UUIDs", at, 96)
		add(device+" memory", at+96, 8)
		add(device+" GPU index", at+104, 4)
		add(device+" flags", at+108, 4)
		add(device+" context size", at+112, 8)
		add(device+" compute limit", at+120, 4)
	}
	return s
}
