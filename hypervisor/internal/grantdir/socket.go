package grantdir

import (
	"net"
	"path/filepath"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/unixsock"
)

// Listen binds a grant's socket, in place of any that an earlier hypervisor has left. Any user may
// connect: the directory's name is the secret.
func (r *Root) Listen(grant ledger.Grant) (listener *net.UnixListener, err error) {
	err = unixsock.WithAlias(filepath.Join(r.dirOf(grant), socketName), func(alias string) error {
		listener, err = unixsock.Listen(alias, 0o666)
		return err
	})
	return listener, err
}
