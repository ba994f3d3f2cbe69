package grantdir_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

// takeLease ignores the signal that asks for the lease back, as Go does by default.
func takeLease(t *testing.T, path string, kind int) (*os.File, error) {
	file := ht.Must(os.Open(path))
	t.Cleanup(func() { _ = file.Close() })
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, kind)
	if errors.Is(err, unix.EINVAL) {
		t.Skip("this file system has no leases")
	}
	return file, err
}

func TestNoLeaseCanBeTakenOnAGrantsFiles(t *testing.T) {
	r := newRoot(t)
	for range 2 {
		for _, name := range []string{"limits", "usage"} {
			for _, kind := range []int{unix.F_RDLCK, unix.F_WRLCK} {
				file, err := takeLease(t, r.file(name), kind)
				ht.ErrorIs(t, "a lease on "+name, err, unix.EAGAIN)
				ht.Check(t, file.Close())
			}
		}
		r.restore()
	}
}

func TestALeaseFromWhileTheHypervisorWasDownBlocksNothing(t *testing.T) {
	for _, name := range []string{"limits", "usage"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRoot(t)
			ht.Check(t, r.SetTimeSlice(r.grant, 0, 2, 0))
			r.Close()
			var lease *os.File
			ht.Eventually(t, "no process that is being started has the file open", func() bool {
				var err error
				lease, err = takeLease(t, r.file(name), unix.F_RDLCK)
				return err == nil
			})

			// A call that waited for the kernel to break the lease would get the file.
			r.restore()
			r.grant.Holdings[0].MemoryBytes = ht.MiB
			ht.Equal(t, "whether the limits are out of reach", r.Update(r.grant) != nil, name == "limits")
			ht.Equal(t, "whether its holder counts as a process on the grant", r.InUse(r.grant), name == "usage")
			ht.Equal(t, "the use", r.Usage(r.grant)[0].MemoryBytes, 0)
			same := os.SameFile(ht.Must(lease.Stat()), ht.Must(os.Stat(r.file(name))))
			ht.Equal(t, "whether the tenant's file is still the grant's", same, true)

			r.run()
			ht.Check(t, lease.Close())
			ht.Eventually(t, "the file is open again, and the limits have what they missed", func() bool {
				return !r.InUse(r.grant) && ht.ReadLimits(r.dir) == ht.Limits{MemoryBytes: ht.MiB}
			})
		})
	}
}

func TestAGrantThatEndsUnderALeaseIsMarkedOnceTheLeaseHasGone(t *testing.T) {
	t.Parallel()
	r := newRoot(t)
	r.Close()
	var lease *os.File
	ht.Eventually(t, "no process that is being started has the file open", func() bool {
		var err error
		lease, err = takeLease(t, r.file("limits"), unix.F_RDLCK)
		return err == nil
	})
	r.restore()
	ht.Equal(t, "whether the mark fails", r.MarkEnded(r.grant) != nil, true)
	ht.Contains(t, "the removal's error", r.Remove(r.grant), "busy")

	ht.Must(unix.FcntlInt(lease.Fd(), unix.F_SETLEASE, unix.F_UNLCK))
	ht.Eventually(t, "the directory has gone", func() bool {
		_, err := os.Stat(r.dir)
		return err != nil
	})
	const stateOffset, active = 8, 1
	state := make([]byte, 1)
	ht.Must(lease.ReadAt(state, stateOffset))
	ht.Equal(t, "whether the tenant still sees an active grant", state[0] == active, false)
}
