package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/base/httpserve"
	"github.com/prorata-gpu/prorata/internal/base/unixsock"
)

// Control is the directory of a worker's control socket. The socket speaks HTTP, and only the worker's user may open
// it.
type Control string

func (c Control) socket() string { return filepath.Join(string(c), "worker.sock") }

func (c Control) dial(ctx context.Context, _, _ string) (conn net.Conn, err error) {
	err = unixsock.WithAlias(c.socket(), func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if failure, ok := errors.AsType[*os.SyscallError](err); ok {
		return nil, failure.Err // the alias would mean nothing to the user
	}
	return conn, err
}

// Listen creates the socket, and replaces a stale one. It fails if another worker is serving it.
func (c Control) Listen(ctx context.Context) (listener net.Listener, err error) {
	if conn, err := c.dial(ctx, "", ""); err == nil {
		return nil, errors.Join(fmt.Errorf("another worker is using %s; give each worker its own directory with -s",
			c.socket()), conn.Close())
	}
	if err := os.MkdirAll(string(c), 0o755); err != nil {
		return nil, err
	}
	err = unixsock.WithAlias(c.socket(), func(path string) (err error) {
		listener, err = unixsock.Listen(path, 0o600)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot create the control socket %s: %w", c.socket(), err)
	}
	return listener, nil
}

// Serve handles control requests until the context ends, and then removes the socket.
func (c Control) Serve(ctx context.Context, listener net.Listener, w *Worker) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/clients", func(out http.ResponseWriter, _ *http.Request) {
		respond(out, w.Status())
	})
	routes.HandleFunc("POST /v1/drain", func(out http.ResponseWriter, request *http.Request) {
		grace, err := time.ParseDuration(request.FormValue("grace"))
		if err != nil || grace < 0 {
			http.Error(out, "grace must be a duration, such as 30s", http.StatusBadRequest)
		} else if ended, err := w.Drain(request.Context(), grace); err != nil {
			http.Error(out, err.Error(), http.StatusConflict)
		} else {
			respond(out, drainResponse{ended})
		}
	})
	routes.HandleFunc("DELETE /v1/drain", func(out http.ResponseWriter, _ *http.Request) {
		w.Resume()
		respond(out, w.Status())
	})
	err := httpserve.Run(ctx, &http.Server{Handler: routes, ReadHeaderTimeout: handshakeTimeout}, listener)
	_ = os.Remove(c.socket()) // the next worker replaces a stale socket anyway
	return err
}

type drainResponse struct {
	Ended int `json:"ended"`
}

func respond(out http.ResponseWriter, result any) {
	out.Header().Set("Content-Type", "application/json")
	_ = escape.NewJSONEncoder(out).Encode(result) // an error means that the caller has disconnected
}

func (c Control) call(ctx context.Context, method, path string, result any) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://worker"+path, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DialContext: c.dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("cannot connect to the worker at %s: %w; check that it is running with the same -s directory",
			c.socket(), err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return errors.New(strings.TrimSpace(string(text)))
	}
	return json.NewDecoder(response.Body).Decode(result)
}

// Status calls [Worker.Status] through the socket.
func (c Control) Status(ctx context.Context) (status Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	err = c.call(ctx, http.MethodGet, "/v1/clients", &status)
	return status, err
}

// Drain calls [Worker.Drain] through the socket.
func (c Control) Drain(ctx context.Context, grace time.Duration) (int, error) {
	var result drainResponse
	err := c.call(ctx, http.MethodPost, "/v1/drain?grace="+strings.ReplaceAll(grace.String(), "µ", "u"), &result)
	return result.Ended, err
}

// Resume calls [Worker.Resume] through the socket.
func (c Control) Resume(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	return c.call(ctx, http.MethodDelete, "/v1/drain", new(Status))
}
