package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/base/httpserve"
	"github.com/prorata-gpu/prorata/internal/base/unixsock"
)

const (
	maxRequestBytes = 1 << 20
	ioTimeout       = 10 * time.Second
)

// Listen opens the control socket, which at no moment is open to more than its owner and group. The caller must
// hold the lock that shows any socket at the path to be a dead one.
func Listen(path string, group *int) (net.Listener, error) {
	listener, err := unixsock.Listen(path, 0o600)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(true)
	if err := SetGroup(path, group); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// SetGroup opens the control socket to a group, or with none closes it to all but its owner.
func SetGroup(path string, group *int) error {
	if group == nil {
		return os.Chmod(path, 0o600)
	}
	err := os.Chown(path, -1, *group)
	if err == nil {
		err = os.Chmod(path, 0o660)
	}
	if err != nil {
		return fmt.Errorf("cannot give socketGroup access to the control socket: %w", err)
	}
	return nil
}

// Serve answers until ctx ends, and then gives the calls under way a moment to finish.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	err := httpserve.Run(ctx, &http.Server{
		Handler:      s.Handler(),
		ConnContext:  withPeer,
		ReadTimeout:  ioTimeout,
		WriteTimeout: ioTimeout,
		ErrorLog:     slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}, listener)
	if err != nil {
		return fmt.Errorf("cannot serve the control API: %w", err)
	}
	return nil
}

// Handler serves the routes to requests whose context has been through [WithCaller].
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	for _, r := range s.routes() {
		mux.Handle(r.pattern, r)
	}
	return http.MaxBytesHandler(mux, maxRequestBytes)
}

type callerKey struct{}

// WithCaller returns the context for the requests of a caller.
func WithCaller(ctx context.Context, caller allocator.Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// withPeer asks the kernel who is connected.
func withPeer(ctx context.Context, conn net.Conn) context.Context {
	peer, err := unixsock.Peer(conn.(*net.UnixConn))
	if err != nil {
		return ctx
	}
	return WithCaller(ctx, allocator.Caller{PID: int(peer.Pid), UID: int(peer.Uid)})
}

// handler returns an answer to encode as JSON, or a [streamer].
type handler func(call) (any, error)

// streamer is an answer that is too large to hold in memory.
type streamer func(http.ResponseWriter) error

// withBody decodes a request's body for its handler.
func withBody[T any](handle func(call, T) (any, error)) handler {
	return func(c call) (any, error) {
		decoder := json.NewDecoder(c.Body)
		// A newer client may ask for a limit that this hypervisor would otherwise silently not set.
		decoder.DisallowUnknownFields()
		var body T
		if err := decoder.Decode(&body); err != nil {
			return nil, api.ErrInvalid.Errorf("invalid request body: %v", err)
		}
		return handle(c, body)
	}
}

func (r route) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	answer, err := r.answer(request)
	if stream, ok := answer.(streamer); ok && err == nil {
		err = stream(w)
		if err == nil {
			return
		}
	}
	if err != nil {
		code, ok := errors.AsType[api.Code](err)
		if !ok {
			code = api.ErrInternal
		}
		answer = api.Error{Code: code, Message: err.Error()}
		w.WriteHeader(httpStatus(code))
	}
	_ = escape.NewJSONEncoder(w).Encode(answer) // it fails only if the caller has gone
}

func (r route) answer(request *http.Request) (any, error) {
	from, known := request.Context().Value(callerKey{}).(allocator.Caller)
	if !known {
		return nil, api.ErrForbidden.Errorf("permission denied: cannot identify the calling process")
	}
	if r.adminAction != "" {
		if err := from.RequireAdmin(r.adminAction); err != nil {
			return nil, err
		}
	}
	return r.handle(call{request, from})
}

func httpStatus(code api.Code) int {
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
