package grantdir_test

import (
	"os"
	"testing"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestRestoreRepairsADirectory(t *testing.T) {
	for name, damage := range map[string]func(*root) error{
		"a reboot":       func(r *root) error { return os.RemoveAll(r.dir) },
		"empty limits":   func(r *root) error { return os.Truncate(r.file("limits"), 0) },
		"short limits":   func(r *root) error { return os.Truncate(r.file("limits"), 100) },
		"no usage":       func(r *root) error { return os.Remove(r.file("usage")) },
		"empty usage":    func(r *root) error { return os.Truncate(r.file("usage"), 0) },
		"a stale order":  func(r *root) error { return r.SetTimeSlice(r.grant, 0, 2, 0) },
		"a stale limit":  func(r *root) error { return r.Update(newGrant(1)) },
		"a crashed make": func(r *root) error { return os.Rename(r.dir, r.dir+".new") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRoot(t)
			r.grant.Holdings[0].MemoryBytes = 2 * ht.GiB
			ht.Check(t, damage(r))
			ht.Equal(t, "the marks", r.restore(), grantdir.Marks{})
			ht.Equal(t, "the limits", ht.ReadLimits(r.dir), ht.Limits{MemoryBytes: 2 * ht.GiB})
			ht.Equal(t, "whether usage has its header", ht.Must(os.Stat(r.file("usage"))).Size() > 64, true)
			ht.Equal(t, "the number of directories", len(ht.Must(os.ReadDir(r.path))), 1)
			ht.Check(t, r.Heartbeat(r.grant))
		})
	}
}

func TestRestoreNeverReplacesADirectoryInUse(t *testing.T) {
	r := newRoot(t)
	ht.Occupy(t, r.dir, 5)
	ht.Check(t, os.Truncate(r.file("limits"), 100))
	r.restore()
	ht.Equal(t, "the tenant's use", r.Usage(r.grant)[0].MemoryBytes, 5)
}

func TestRestoreRefusesAnotherLedgersGrantWhileItIsInUse(t *testing.T) {
	r := newRoot(t)
	ht.Occupy(t, r.dir, 5)
	next := ht.Must(grantdir.NewRoot(r.path, nil, ht.Log()))
	_, err := next.Restore(nil)
	ht.Contains(t, "the error", err, r.grant.ID+" in "+r.path+" is in use")
	ht.Equal(t, "whether its tenant was told of an end", ht.ReadLimits(r.dir).Ended, false)

	ht.Check(t, r.MarkEnded(r.grant))
	ht.Must(next.Restore(nil))
	ht.Equal(t, "whether an ended grant's directory is left", ht.Exists(r.dir), false)
}
