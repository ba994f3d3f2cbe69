package httpserve

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// A client whose TLS handshake has failed gets alertTimeout to read why, and may send maxDiscardedBytes meanwhile.
const (
	alertTimeout      = 5 * time.Second
	maxDiscardedBytes = 8 << 20
)

// serveTLS serves HTTPS, and lets a client whose handshake is rejected read the reason.
//
// Under TLS 1.3 a client sends its request before the server has verified its certificate. Closing a socket that has
// unread data resets the connection, and the client then reports "broken pipe" instead of the server's alert.
func serveTLS(server *http.Server, listener net.Listener) error {
	next := server.ConnState
	server.ConnState = func(c net.Conn, state http.ConnState) {
		if secured, ok := c.(*tls.Conn); ok && state == http.StateActive {
			if raw, ok := secured.NetConn().(*drainingConn); ok {
				raw.established.Store(true)
			}
		}
		if next != nil {
			next(c, state)
		}
	}
	return server.ServeTLS(drainingListener{listener}, "", "")
}

type drainingListener struct{ net.Listener }

func (l drainingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if socket, ok := c.(*net.TCPConn); ok {
		return &drainingConn{TCPConn: socket}, err
	}
	return c, err
}

// drainingConn discards what the client still sends if it is closed before its first request.
type drainingConn struct {
	*net.TCPConn
	established, closed atomic.Bool
}

// Close may leave a goroutine behind, for at most alertTimeout.
func (c *drainingConn) Close() error {
	if c.closed.Swap(true) {
		return net.ErrClosed
	}
	if c.established.Load() || c.CloseWrite() != nil {
		return c.TCPConn.Close()
	}
	timeout := time.AfterFunc(alertTimeout, func() { _ = c.TCPConn.Close() })
	go func() {
		_, _ = io.CopyN(io.Discard, c.TCPConn, maxDiscardedBytes)
		timeout.Stop()
		_ = c.TCPConn.Close()
	}()
	return nil
}
