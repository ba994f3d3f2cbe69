package rootfs

import "golang.org/x/sys/unix"

// MakeNode makes a character device that does not exist yet, for every user of the container.
func (r *Root) MakeNode(name string, number uint64) error {
	return r.create(name, func(dir int, name string) error {
		return unix.Mknodat(dir, name, unix.S_IFCHR|0o666, int(number))
	})
}
