// Package httpserve runs an HTTP server for as long as a context lasts.
package httpserve

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"
)

// shutdownTimeout is how long requests get to finish before their connections are closed.
const shutdownTimeout = 2 * time.Second

// Listen opens HOST:PORT, or a bare PORT on the loopback address.
func Listen(address string) (net.Listener, error) {
	if _, err := strconv.ParseUint(address, 10, 16); err == nil {
		address = "127.0.0.1:" + address
	} else if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, fmt.Errorf("invalid address %q; use HOST:PORT or PORT", address)
	}
	return net.Listen("tcp", address)
}

// Run serves until ctx ends or the listener fails, and closes the listener. A server that has a TLSConfig
// serves HTTPS.
func Run(ctx context.Context, server *http.Server, listener net.Listener) error {
	failed := make(chan error, 1)
	go func() {
		if server.TLSConfig != nil {
			failed <- serveTLS(server, listener)
		} else {
			failed <- server.Serve(listener)
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	var err error
	if server.Shutdown(grace) != nil {
		err = server.Close()
	}
	<-failed
	return err
}
