package doctor

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/sys/unix"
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
	pid := peerPID(conn.(*net.UnixConn))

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
		return reply{}, fmt.Errorf("its answer is %s", response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	return reply{response.Header, response.Trailer, body, pid}, err
}

func peerPID(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}
