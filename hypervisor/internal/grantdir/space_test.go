package grantdir_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestAUsageFileThatGrowsIsCutBack(t *testing.T) {
	const extra = 4 * ht.MiB
	for name, grow := range map[string]func(*os.File) error{
		"append": func(f *os.File) error {
			_, err := f.Write(make([]byte, extra))
			return err
		},
		"truncate up":              func(f *os.File) error { return f.Truncate(extra) },
		"fallocate":                func(f *os.File) error { return unix.Fallocate(int(f.Fd()), 0, 0, extra) },
		"fallocate beyond the end": func(f *os.File) error { return preallocate(f, extra) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRoot(t)
			ht.Occupy(t, r.dir, 5)
			file := ht.Must(os.OpenFile(r.file("usage"), os.O_WRONLY|os.O_APPEND, 0))
			defer func() { _ = file.Close() }()
			size := ht.Must(file.Stat()).Size()
			isCutBack := func() bool {
				var stat unix.Stat_t
				return unix.Fstat(int(file.Fd()), &stat) == nil && stat.Size == size && stat.Blocks*512 < extra
			}

			// The first growth comes while nothing watches, and the later ones can only be found by inotify.
			err := grow(file)
			if errors.Is(err, errors.ErrUnsupported) {
				t.Skip(err)
			}
			ht.Check(t, err)
			ht.Equal(t, "whether it has grown", isCutBack(), false)
			r.run()
			for range 2 {
				ht.Eventually(t, "the file is cut back", isCutBack)
				ht.Check(t, grow(file))
			}
			ht.Eventually(t, "the file is cut back", isCutBack)
			ht.Equal(t, "the tenant's account", r.Usage(r.grant)[0].MemoryBytes, 5)
		})
	}
}

func preallocate(f *os.File, size int64) error {
	return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
}

func TestExtendedAttributesAreTakenOffAUsageFile(t *testing.T) {
	r := newRoot(t)
	r.run()
	for range 2 {
		err := unix.Setxattr(r.file("usage"), "user.padding", make([]byte, 1000), 0)
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skip(err)
		}
		ht.Check(t, err)
		ht.Eventually(t, "the attribute has gone", func() bool {
			_, err := unix.Getxattr(r.file("usage"), "user.padding", nil)
			return errors.Is(err, unix.ENODATA)
		})
	}
}
