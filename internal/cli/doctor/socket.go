package doctor

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/unixsock"
)

const (
	engineTimeout    = 20 * time.Second
	maxResponseBytes = 8 << 20
)

// reply is an engine's whole response.
type reply struct {
	header, trailer http.Header
	body            []byte
	// pid is the engine's, or zero if it cannot be seen.
	pid int
}

// roundTrip makes one request over a Unix socket. Protocols is nil for HTTP/1.
func roundTrip(socket string, request *http.Request, protocols *http.Protocols) (reply, error) {
	ctx, cancel := context.WithTimeout(request.Context(), engineTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = conn.Close() }()
	pid := peerPID(conn)

	transport := &http.Transport{
		Protocols:   protocols,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return reply{}, fmt.Errorf("unexpected response: %s", response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	return reply{response.Header, response.Trailer, body, pid}, err
}

// listenerPID returns the process that listens on a Unix socket, or zero if it cannot be seen.
func listenerPID(ctx context.Context, socket string) int {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return 0
	}
	defer func() { _ = conn.Close() }()
	return peerPID(conn)
}

func peerPID(conn net.Conn) int {
	peer, err := unixsock.Peer(conn.(*net.UnixConn))
	if err != nil {
		return 0
	}
	return int(peer.Pid)
}
