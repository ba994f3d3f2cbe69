package worker

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// imageCache owns the memory file in which session processes cache code images; remote/session/image_cache.c has its
// format. Only the clients of one token ever share a file, so no client can learn what those of another have run.
type imageCache struct {
	token Token
	file  *os.File
}

// fileFor returns the file for a token's clients, and drops any other token's. With no size it returns nil.
func (c *imageCache) fileFor(token Token, bytes uint64) (*os.File, error) {
	if bytes == 0 || (c.file != nil && c.token == token) {
		return c.file, nil
	}
	c.drop()
	fd, err := unix.MemfdCreate("prorata-images", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "the cache of code images")
	// The file takes memory only as it is written. The seal is what bounds it.
	err = file.Truncate(int64(min(bytes, math.MaxInt64)))
	if err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	c.token, c.file = token, file
	return file, nil
}

// drop frees the file's memory at once. Sessions that still have it find it empty, and cannot add to it.
func (c *imageCache) drop() {
	if c.file != nil {
		_, _ = c.file.Truncate(0), c.file.Close() // the memory goes with the last session anyway
	}
	c.file = nil
}
