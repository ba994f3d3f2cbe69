// Package remote has what an integration needs in order to give a tenant the GPU of a worker.
package remote

import (
	"fmt"
	"net"
	"strconv"
	"strings"
)

// The remote libraries read these variables.
const (
	AddressVariable = "PRORATA_REMOTE"
	TokenVariable   = "PRORATA_TOKEN"
	// AuthorityVariable names a file of the certificates to trust, in place of the system's.
	AuthorityVariable = "PRORATA_TLS_CA"
)

// TLSPrefix starts the address of a worker that is reached through TLS.
const TLSPrefix = "tls://"

// CheckAddress returns an error if a worker's address is not valid.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(strings.TrimPrefix(address, TLSPrefix))
	number, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil || len(port) > 7 || number == 0 ||
		host == "" || len(host) > 255 || strings.ContainsAny(host, "/ \x00") {
		return fmt.Errorf("a worker address must be HOST:PORT or %sHOST:PORT, not %.300q", TLSPrefix, address)
	}
	return nil
}
