// Package connlimit caps an HTTP transport's connections, counting them as the server does.
//
// Nomad allows each client address a fixed number of connections, and counts one until its handler returns. A
// blocking query, or any slow request, therefore stays counted after the client has hung up. net/http's own
// MaxConnsPerHost forgets a connection as soon as the client closes it, and so does not bound Nomad's count.
package connlimit

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"
)

// ErrFull is the error of a [Bounded] transport whose connections are all in use. Nothing has been sent, and the
// request's body has not been read.
var ErrFull = errors.New("all connections are in use")

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// Apply limits a transport, which must not be in use yet, to size connections. Further requests wait for one.
func Apply(transport *http.Transport, size int) {
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost = size, size
	limiter{slots: make(chan struct{}, size)}.install(transport)
}

// Queued returns a copy of a transport that has size connections of its own. Further requests wait for one.
func Queued(base *http.Transport, size int) *http.Transport {
	transport := base.Clone()
	Apply(transport, size)
	return transport
}

// Bounded is like [Queued], but a request waits for at most maxWait and then fails with [ErrFull]. It is for
// long-lived requests, and does not reuse connections.
func Bounded(base *http.Transport, size int, maxWait time.Duration) *http.Transport {
	transport := base.Clone()
	transport.DisableKeepAlives = true
	limiter{slots: make(chan struct{}, size), maxWait: maxWait}.install(transport)
	return transport
}

// limiter holds a slot for each connection, from before it is dialed until the server has closed it.
type limiter struct {
	slots chan struct{}
	// maxWait bounds the wait for a slot, unless it is zero.
	maxWait time.Duration
}

func (l limiter) install(transport *http.Transport) {
	if transport.DialContext == nil {
		transport.DialContext = new(net.Dialer).DialContext
	}
	transport.DialContext = l.wrap(transport.DialContext)
	if transport.DialTLSContext != nil {
		transport.DialTLSContext = l.wrap(transport.DialTLSContext)
	}
}

func (l limiter) wrap(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := l.acquire(ctx); err != nil {
			return nil, err
		}
		dialed, err := dial(ctx, network, address)
		if err != nil {
			l.release()
			return nil, err
		}
		return newConn(dialed, l.release), nil
	}
}

func (l limiter) acquire(ctx context.Context) error {
	var timeout <-chan time.Time
	if l.maxWait > 0 {
		timeout = time.After(l.maxWait)
	}
	select {
	case l.slots <- struct{}{}:
		return nil
	case <-timeout:
		return ErrFull
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l limiter) release() { <-l.slots }
