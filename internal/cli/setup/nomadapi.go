package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const apiTimeout = 20 * time.Second

// tryAPI makes the calls that the hypervisor would make, with a token that need not be stored yet. The caller must
// have cleared Nomad's variables, which would otherwise supply what the hypervisor will not have.
func tryAPI(ctx context.Context, access nomadclient.Access, token string) (API, error) {
	// The client takes a token only from a file, and this one must not reach a disk before it has been checked.
	descriptor, err := unix.MemfdCreate("token", unix.MFD_CLOEXEC)
	if err != nil {
		return API{}, fmt.Errorf("cannot hold the token in memory: %w", err)
	}
	file := os.NewFile(uintptr(descriptor), "token")
	defer func() { _ = file.Close() }()
	if _, err := file.WriteString(token); err != nil {
		return API{}, fmt.Errorf("cannot hold the token in memory: %w", err)
	}
	access.TokenFile = fmt.Sprint("/proc/self/fd/", descriptor)

	connection, err := access.Connect()
	if err != nil {
		return API{}, fmt.Errorf("%w; give the right files with --ca-cert, --client-cert and --client-key", err)
	}
	node, err := nomadclient.NewNode(access)
	if err != nil {
		return API{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	self, _, err := connection.Own.ACLTokens().Self(new(nomad.QueryOptions).WithContext(ctx))
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return API{}, nil
	}
	result := apiOf(node.Inspect(ctx))
	// Without ACLs, some versions of Nomad answer with a placeholder token.
	if err == nil && token != "" && self.SecretID == token {
		result.TokenType = self.Type
	}
	return result, nil
}

func apiOf(found nomadclient.Inspection) API {
	return API{
		Listening: true, Failure: found.Failure, Agent: found.Agent, IsClient: found.Node != nil, Inspection: found,
	}
}

// listens reports whether the host and port of a URL accept a connection.
func listens(ctx context.Context, address string) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return false
	}
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", parsed.Host)
	return err == nil && conn.Close() == nil
}
