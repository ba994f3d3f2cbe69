package hypervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/internal/base/escape"
)

const (
	maxRequestBytes = 1 << 20
	ioTimeout       = 10 * time.Second
)

// listen opens the control socket, which at no moment is open to more than its owner and group.
func listen(ctx context.Context, path string, group *int) (net.Listener, error) {
	// The claim on the home shows that a socket which is there is a dead one.
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		return control(conn, func(fd int) error { return unix.Fchmod(fd, 0o600) })
	}}
	listener, err := config.Listen(ctx, "unix", path)
	if err != nil || group == nil {
		return listener, err
	}
	if err := shareSocket(path, group); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// shareSocket opens the control socket to a group, or with none closes it to all but its owner.
func shareSocket(path string, group *int) error {
	if group == nil {
		return os.Chmod(path, 0o600)
	}
	err := os.Chown(path, -1, *group)
	if err == nil {
		err = os.Chmod(path, 0o660)
	}
	if err != nil {
		return fmt.Errorf("open the socket to socketGroup: %w", err)
	}
	return nil
}

func control(conn syscall.RawConn, use func(fd int) error) (err error) {
	if failed := conn.Control(func(fd uintptr) { err = use(int(fd)) }); failed != nil {
		return failed
	}
	return err
}

type callerKey struct{}

// withCaller asks the kernel who is connected.
func withCaller(ctx context.Context, conn net.Conn) context.Context {
	peer, err := process.Peer(conn.(*net.UnixConn))
	if err != nil {
		return ctx
	}
	return context.WithValue(ctx, callerKey{}, caller{pid: int(peer.Pid), uid: int(peer.Uid)})
}

// serve answers until ctx ends, and then lets the calls under way finish.
func (h *Hypervisor) serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:      h.routes(),
		ConnContext:  withCaller,
		ReadTimeout:  ioTimeout,
		WriteTimeout: ioTimeout,
		ErrorLog:     slog.NewLogLogger(h.log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve the control API: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	var err error
	if server.Shutdown(grace) != nil {
		err = server.Close()
	}
	<-failed
	return err
}

func (h *Hypervisor) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /v1/status", handler(func(caller, *http.Request) (any, error) {
		return h.status(), nil
	}))
	mux.Handle("GET /v1/devices", handler(func(from caller, _ *http.Request) (any, error) {
		h.plugins.Note(from.pid, from.uid)
		return h.listDevices(), nil
	}))
	mux.Handle("POST /v1/nomad/task", handler(h.findTask))
	mux.Handle("GET /v1/doctor/nomad", handler(h.inspectNomad))
	mux.Handle("POST /v1/grants", handler(func(from caller, r *http.Request) (any, error) {
		request, err := decode[api.Request](r)
		if err != nil {
			return nil, err
		}
		return h.reserve(r.Context(), from, request)
	}))
	mux.Handle("DELETE /v1/grants/{id}", handler(func(from caller, r *http.Request) (any, error) {
		return struct{}{}, h.release(from, r.PathValue("id"))
	}))
	h.resizeRoutes(mux)
	h.meteringRoutes(mux)
	h.containerRoutes(mux)
	h.placementRoutes(mux)
	h.reloadRoutes(mux)
	h.maintenanceRoutes(mux)
	return http.MaxBytesHandler(mux, maxRequestBytes)
}

// decode reads a request's body.
func decode[T any](r *http.Request) (body T, err error) {
	decoder := json.NewDecoder(r.Body)
	// A newer client may ask for a limit that this hypervisor would otherwise silently not set.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return body, api.ErrInvalid.Errorf("read the request: %v", err)
	}
	return body, nil
}

// handler is a route that answers with JSON.
type handler func(caller, *http.Request) (any, error)

func (handle handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var answer any
	err := api.ErrForbidden.Errorf("cannot tell who is calling")
	if from, ok := r.Context().Value(callerKey{}).(caller); ok {
		answer, err = handle(from, r)
	}
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		code, ok := errors.AsType[api.Code](err)
		if !ok {
			code = api.ErrInternal
		}
		answer = api.Error{Code: code, Message: err.Error()}
		w.WriteHeader(statusOf(code))
	}
	_ = escape.NewJSONEncoder(w).Encode(answer) // it fails only if the caller has gone
}

func statusOf(code api.Code) int {
	switch code {
	case api.ErrInvalid:
		return http.StatusBadRequest
	case api.ErrForbidden:
		return http.StatusForbidden
	case api.ErrNotFound:
		return http.StatusNotFound
	case api.ErrNoRoom:
		return http.StatusConflict
	default:
		return http.StatusInternalServerError
	}
}
