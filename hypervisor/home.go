package hypervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

// Home is a state folder and a control socket that no other hypervisor can use.
type Home struct {
	// StateDir and Socket are absolute paths.
	StateDir, Socket string

	// grantsDir lies beside the socket by default, and like it need not survive a reboot.
	grantsDir string
	locks     []*os.File
}

// Claim makes the folders and locks them. The locks go with the process, however it ends.
func Claim(stateDir, socket string) (*Home, error) {
	return ClaimApart(stateDir, socket, "")
}

// ClaimApart is Claim with the grants' folders, and so their sockets, under another folder than the
// control socket's, unless that is empty.
func ClaimApart(stateDir, socket, socketsDir string) (_ *Home, err error) {
	home := &Home{}
	if home.StateDir, err = filepath.Abs(stateDir); err != nil {
		return nil, err
	}
	if home.Socket, err = filepath.Abs(socket); err != nil {
		return nil, err
	}
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(home.Socket) > limit {
		return nil, fmt.Errorf("the socket path %s is longer than the %d bytes that Linux allows", home.Socket, limit)
	}
	beside := strings.TrimSuffix(home.Socket, ".sock") + ".grants"
	// It is always a folder of our own, as whatever is in it and not in the ledger is deleted.
	if home.grantsDir, err = filepath.Abs(filepath.Join(cmp.Or(socketsDir, filepath.Dir(beside)), filepath.Base(beside))); err != nil {
		return nil, err
	}

	if err := home.lock(home.StateDir); err != nil {
		return nil, errors.Join(fmt.Errorf("state folder %s: %w", home.StateDir, err), home.Close())
	}
	if err := home.lock(beside); err != nil {
		return nil, errors.Join(fmt.Errorf("control socket %s: %w", home.Socket, err), home.Close())
	}
	if home.grantsDir != beside {
		if err := home.lock(home.grantsDir); err != nil {
			return nil, errors.Join(fmt.Errorf("sockets' folder %s: %w", socketsDir, err), home.Close())
		}
	}
	return home, nil
}

// lock locks a file in a folder. The folder itself will not do: anyone who can open it could lock it.
func (h *Home) lock(dir string) error {
	if err := fsutil.MkdirAll(dir, 0o755); errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; run as root, or choose other places with --state-dir and PRORATA_SOCKET", err)
	} else if err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	h.locks = append(h.locks, file)
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another hypervisor is using it")
	}
	return err
}

// Close gives up the claim.
func (h *Home) Close() error {
	var err error
	for _, file := range h.locks {
		err = errors.Join(err, file.Close())
	}
	h.locks = nil
	return err
}
