package connlimit

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// answerTimeout is how long an abandoned request may keep its slot. It is Nomad's longest blocking query.
	answerTimeout = 10 * time.Minute
	// closeTimeout is how long a server that has answered gets to close its end.
	closeTimeout = 2 * time.Second
	// deadPeerTimeout frees the slot of a connection whose peer no longer acknowledges packets.
	deadPeerTimeout = 30 * time.Second
)

// conn is a connection that keeps its slot after Close, until the server has closed its end too.
type conn struct {
	net.Conn
	release func() // may be called more than once

	reading    sync.Mutex
	unanswered atomic.Bool // something was written, and nothing has been read since
	closed     atomic.Bool
	exempt     atomic.Bool
}

func newConn(dialed net.Conn, release func()) *conn {
	return &conn{Conn: dialed, release: sync.OnceFunc(release)}
}

// Exempt frees the slot of a connection that the server has stopped counting, as Nomad does with one that a
// handler has hijacked. The connection comes from [net/http/httptrace.GotConnInfo].
func Exempt(c net.Conn) {
	if limited, ok := c.(*conn); ok {
		limited.exempt.Store(true)
		limited.release()
	}
}

func (c *conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.unanswered.Store(false)
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.unanswered.Store(true)
	return c.Conn.Write(p)
}

// Close interrupts reads and writes at once. The goroutine that it starts ends within answerTimeout and
// closeTimeout, and there is at most one for each slot.
func (c *conn) Close() error {
	if c.closed.Swap(true) {
		return net.ErrClosed
	}
	if c.exempt.Load() {
		return c.Conn.Close()
	}
	err := c.SetDeadline(time.Now())
	go func() {
		defer c.release()
		c.awaitPeerClose()
		_ = c.Conn.Close() // the caller has no more use for it
	}()
	return err
}

// awaitPeerClose half-closes the connection, which the server treats as a disconnect, and waits for the server to close
// its end. Any error means that the connection has ended or timed out.
func (c *conn) awaitPeerClose() {
	c.reading.Lock()
	defer c.reading.Unlock()
	if closeWrite(c.Conn) != nil {
		return
	}
	if c.unanswered.Load() {
		_ = c.SetReadDeadline(time.Now().Add(answerTimeout))
		if _, err := c.Conn.Read(make([]byte, 1)); err != nil {
			return
		}
	}
	_ = c.SetReadDeadline(time.Now().Add(closeTimeout))
	_, _ = io.Copy(io.Discard, c.Conn)
}

// closeWrite shuts down the sending side of the socket. It bypasses TLS, whose close alert could block.
func closeWrite(c net.Conn) error {
	if secured, ok := c.(*tls.Conn); ok {
		c = secured.NetConn()
	}
	switch socket := c.(type) {
	case *net.TCPConn:
		setUserTimeout(socket, deadPeerTimeout)
		return socket.CloseWrite()
	case *net.UnixConn:
		return socket.CloseWrite()
	}
	return net.ErrClosed
}

// setUserTimeout is best effort: without it, answerTimeout still applies.
func setUserTimeout(socket *net.TCPConn, timeout time.Duration) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(timeout.Milliseconds()))
	})
}
