package hostimage

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const memfdName = "prorata-swap"

// seals keep a tenant from resizing its image, and from sealing it against being freed.
const seals = unix.F_SEAL_GROW | unix.F_SEAL_SHRINK | unix.F_SEAL_SEAL

// memfd is a sparse file in RAM, of a fixed size.
type memfd struct {
	*os.File
	size uint64
	info os.FileInfo
}

func newMemfd(size uint64, node *int) (memfd, error) {
	fd, err := unix.MemfdCreate(memfdName, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return memfd{}, fmt.Errorf("cannot create a host image: %w", err)
	}
	file := os.NewFile(uintptr(fd), "host image")
	defer func() { _ = file.Close() }()
	if err := file.Truncate(int64(size)); err != nil {
		return memfd{}, err
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, seals); err != nil {
		return memfd{}, fmt.Errorf("cannot seal a host image: %w", err)
	}
	if node != nil {
		preferNode(fd, size, *node)
	}
	return adoptMemfd(file)
}

// preferNode sets the file's own NUMA policy, which outlasts the mapping. A failure only makes copies slower.
func preferNode(fd int, size uint64, node int) {
	const preferred, maxNodes = 1, 1024
	mapping, err := unix.Mmap(fd, 0, int(size), unix.PROT_NONE, unix.MAP_SHARED)
	if err != nil {
		return
	}
	var mask [maxNodes / 64]uint64
	mask[uint(node)%maxNodes/64] = 1 << (uint(node) % 64)
	_, _, _ = unix.Syscall6(unix.SYS_MBIND, uintptr(unsafe.Pointer(&mapping[0])), uintptr(size), preferred,
		uintptr(unsafe.Pointer(&mask)), maxNodes, 0)
	_ = unix.Munmap(mapping)
}

// isMemfd reports whether a file is sealed as an image is. It asks no file system, so no tenant can stall it.
func isMemfd(file *os.File) bool {
	got, err := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0)
	return err == nil && got&^unix.F_SEAL_EXEC == seals
}

// adoptMemfd makes a descriptor of its own for an image.
func adoptMemfd(offered *os.File) (memfd, error) {
	if !isMemfd(offered) {
		return memfd{}, errors.New("the process has offered a file that is not a host image")
	}
	info, err := offered.Stat()
	if err != nil {
		return memfd{}, err
	}
	fd, err := unix.FcntlInt(offered.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return memfd{}, fmt.Errorf("cannot keep a host image: %w", err)
	}
	return memfd{os.NewFile(uintptr(fd), "host image"), uint64(info.Size()), info}, nil
}

func (m memfd) is(other *os.File) bool {
	if !isMemfd(other) {
		return false
	}
	info, err := other.Stat()
	return err == nil && os.SameFile(m.info, info)
}

// control keeps the descriptor valid during a call, though another goroutine may close the file.
func (m memfd) control(use func(fd int) error) error {
	conn, err := m.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = conn.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}

// allocated returns the RAM that the file has. A process that follows the protocol has all of that at the start.
func (m memfd) allocated() uint64 {
	const blockSize = 512
	var stat unix.Stat_t
	_ = m.control(func(fd int) error { return unix.Fstat(fd, &stat) }) // a closed file has none
	return uint64(stat.Blocks) * blockSize
}

func (m memfd) allocate(from, to uint64) error {
	return m.control(func(fd int) error {
		for {
			// The Go runtime's own signals interrupt it, and the kernel then frees what it had allocated.
			err := unix.Fallocate(fd, 0, int64(from), int64(min(to-from, allocationStep)))
			if err == nil {
				from += allocationStep
			} else if !errors.Is(err, unix.EINTR) {
				return fmt.Errorf("cannot allocate host memory: %w", err)
			}
			if from >= to {
				return nil
			}
		}
	})
}

const allocationStep = 4 << 20

func (m memfd) discard() {
	_ = m.control(func(fd int) error { // if it fails, the last close still frees the pages
		return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, int64(m.size))
	})
	_ = m.Close()
}
