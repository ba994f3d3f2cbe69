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
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/internal/base/escape"
)

// Control is a folder that holds a worker's control socket, which speaks HTTP and which only the
// worker's user may open.
type Control string

func (c Control) socket() string { return filepath.Join(string(c), "worker.sock") }

// shortened calls use with a name for the socket that is within Linux's 107 bytes, however deep the
// folder lies, as a Nomad task's does.
func (c Control) shortened(use func(path string) error) error {
	dir, err := unix.Open(string(c), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(Control(fmt.Sprint("/proc/self/fd/", dir)).socket()), unix.Close(dir))
}

func (c Control) dial(ctx context.Context, _, _ string) (conn net.Conn, err error) {
	err = c.shortened(func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if failure, ok := errors.AsType[*os.SyscallError](err); ok {
		return nil, failure.Err // without the shortened name
	}
	return conn, err
}

// Listen makes the socket, in place of any that a dead worker has left.
func (c Control) Listen(ctx context.Context) (listener net.Listener, err error) {
	if conn, err := c.dial(ctx, "", ""); err == nil {
		return nil, errors.Join(fmt.Errorf("another worker has %s; give each its own folder", c.socket()), conn.Close())
	}
	if err := os.MkdirAll(string(c), 0o755); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(c.socket()); err == nil && info.Mode().Type() == os.ModeSocket {
		_ = os.Remove(c.socket()) // listening fails if this does
	}
	// The file takes its mode from the socket, so there is no moment at which others can connect.
	config := net.ListenConfig{Control: private}
	err = c.shortened(func(path string) (err error) {
		listener, err = config.Listen(ctx, "unix", path)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("make the control socket %s: %w", c.socket(), err)
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	return listener, nil
}

// Serve answers on the socket until the context ends, and removes it.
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
			respond(out, drained{ended})
		}
	})
	routes.HandleFunc("DELETE /v1/drain", func(out http.ResponseWriter, _ *http.Request) {
		w.Resume()
		respond(out, w.Status())
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: greetingTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err := server.Serve(listener)
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	_ = os.Remove(c.socket()) // the next worker takes its place anyway
	return err
}

type drained struct {
	Ended int `json:"ended"`
}

func respond(out http.ResponseWriter, answer any) {
	out.Header().Set("Content-Type", "application/json")
	_ = escape.NewJSONEncoder(out).Encode(answer) // it fails only if the caller has gone
}

func (c Control) ask(ctx context.Context, method, path string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://worker"+path, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DialContext: c.dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("no worker answers at %s: %w", c.socket(), err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return errors.New(strings.TrimSpace(string(text)))
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

// Status asks for [Worker.Status].
func (c Control) Status(ctx context.Context) (status Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	err = c.ask(ctx, http.MethodGet, "/v1/clients", &status)
	return status, err
}

// Drain asks for [Worker.Drain].
func (c Control) Drain(ctx context.Context, grace time.Duration) (int, error) {
	var answer drained
	err := c.ask(ctx, http.MethodPost, "/v1/drain?grace="+strings.ReplaceAll(grace.String(), "µ", "u"), &answer)
	return answer.Ended, err
}

// Resume asks for [Worker.Resume].
func (c Control) Resume(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	return c.ask(ctx, http.MethodDelete, "/v1/drain", new(Status))
}

func private(_, _ string, raw syscall.RawConn) error {
	var changed error
	err := raw.Control(func(fd uintptr) { changed = unix.Fchmod(int(fd), 0o600) })
	return errors.Join(err, changed)
}
