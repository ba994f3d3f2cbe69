// Package worker serves its host's GPU to remote clients. It authenticates connections and passes them to one session
// process for each client, so it is not in the data path.
package worker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

const (
	handshakeTimeout = 10 * time.Second
	acceptRetryDelay = 100 * time.Millisecond
	// maxHandshakes bounds the connections that unauthenticated peers can hold.
	maxHandshakes = 2 * maxLanes
)

// Options configure a [Worker].
type Options struct {
	// Token returns the token that a new client must present.
	Token func() Token
	// TLS, if set, is required of every client.
	TLS *tls.Config
	// SessionTLS lets a session process take over its TLS connections after their handshakes. It needs the libcrypto
	// that [Probe] looks for. Otherwise the worker relays them, which is several times slower.
	SessionTLS bool
	// Session is the path of the binary that serves one client, and Env is its environment.
	Session string
	Env     []string
	// Stderr receives the output of that binary and of the driver.
	Stderr     io.Writer
	MaxClients int
	// HostBytes is how much of this host's memory a client may hold.
	HostBytes uint64
	// ImageCacheBytes is the size of the cache of code images, which the clients of one token share. Zero disables it.
	ImageCacheBytes uint64
	// Timeout is the heartbeat timeout, after which either end disconnects.
	Timeout time.Duration
	// Log is optional. Nil discards all messages.
	Log *slog.Logger
}

// Worker admits clients and owns their processes.
type Worker struct {
	options Options
	tasks   sync.WaitGroup

	mu         sync.Mutex
	handshakes []net.Conn // oldest first
	clients    map[key]*client
	images     imageCache
	lastID     int
	draining   bool
}

// New returns a worker with no clients.
func New(options Options) *Worker {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	return &Worker{options: options, clients: map[key]*client{}}
}

// Serve accepts connections until the context ends. It then disconnects every client, and closes the listener.
func (w *Worker) Serve(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	defer w.dropImages()
	defer w.tasks.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var failure condition.Condition
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err == nil {
			failure.Set(nil)
			w.beginHandshake(conn)
			w.tasks.Go(func() { w.handle(ctx, conn) })
		} else if ctx.Err() == nil {
			if errors.Is(err, net.ErrClosed) {
				return err
			}
			// The process may be out of file descriptors, which is temporary.
			failure.Report(err, w.options.Log.Warn, "cannot accept a connection")
			wait.Sleep(ctx, acceptRetryDelay)
		}
	}
	return nil
}

// beginHandshake tracks a new connection. At the limit it drops the oldest, so that idle unauthenticated peers cannot
// keep clients out.
func (w *Worker) beginHandshake(conn net.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.handshakes) == maxHandshakes {
		_ = w.handshakes[0].Close()
		w.handshakes = slices.Delete(w.handshakes, 0, 1)
	}
	w.handshakes = append(w.handshakes, conn)
}

func (w *Worker) endHandshake(conn net.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.handshakes = slices.DeleteFunc(w.handshakes, func(other net.Conn) bool { return other == conn })
}

func (w *Worker) handle(ctx context.Context, raw net.Conn) {
	defer func() { _ = raw.Close() }()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn, h, c, err := w.handshake(ctx, raw)
	if errors.Is(err, io.EOF) {
		return // a health check
	} else if err != nil {
		w.options.Log.Info("connection rejected", "from", raw.RemoteAddr(), "reason", err)
	} else if err := c.attach(conn, h); err != nil {
		c.terminate("its connection could not be passed to the session process: " + err.Error())
	}
}

// handshake authenticates a connection. It returns the connection to use from then on, and its client.
func (w *Worker) handshake(ctx context.Context, conn net.Conn) (_ net.Conn, h hello, c *client, err error) {
	defer w.endHandshake(conn)
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return nil, h, nil, err
	}
	if w.options.TLS != nil {
		conn, err = acceptTLS(conn, w.options.TLS)
	}
	if err == nil {
		h, err = readHello(conn, w.tokenFor)
	}
	if err == nil {
		c, err = w.clientFor(ctx, h, conn.RemoteAddr())
	}
	if refused, ok := errors.AsType[refusal](err); ok && refused.welcome().write(conn) == nil {
		// Closing with unread data would reset the connection, and the client might not receive the refusal.
		_, _ = io.CopyN(io.Discard, conn, 4096)
	}
	if err != nil {
		return nil, h, nil, err
	}
	// If this write fails, the session process finds the connection closed and cleans up.
	timeoutMS := uint32(w.options.Timeout.Milliseconds())
	_ = welcome{TimeoutMS: timeoutMS, Key: c.key, Revision: protocolRevision}.write(conn)
	return conn, h, c, conn.SetDeadline(time.Time{})
}

// tokenFor returns the token that a handshake must have. An existing client opens lanes with its original token, even
// after a rotation.
func (w *Worker) tokenFor(h hello) Token {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := w.clients[h.Key]; c != nil && h.Role == roleLane {
		return c.token
	}
	return w.options.Token()
}

func (w *Worker) clientFor(ctx context.Context, h hello, from net.Addr) (*client, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if h.Role == roleLane {
		c := w.clients[h.Key]
		if c == nil || !c.openLane(h.Lane) {
			return nil, refusal{statusUnavailable, "the worker no longer has a session for this client"}
		}
		return c, nil
	}
	if w.draining {
		return nil, refusal{statusUnavailable, "the worker is draining and accepts no new clients"}
	}
	if len(w.clients) >= w.options.MaxClients {
		return nil, refusal{
			statusUnavailable, fmt.Sprintf("the worker already has %d clients, which is its --max-clients limit",
				len(w.clients)),
		}
	}
	token := Token(sha256.Sum256(h.Token[:h.TokenBytes]))
	images, err := w.images.fileFor(token, w.options.ImageCacheBytes)
	if err != nil {
		w.options.Log.Warn("cannot create the cache of code images", "error", err)
	}
	c, err := startClient(ctx, w.options, Client{
		ID: w.lastID + 1, Address: from.String(), Program: h.program(), PID: int(h.PID),
		Library: map[role]string{roleCUDA: "cuda", roleNVML: "nvml"}[h.Role], Since: time.Now(),
	}, images)
	if err != nil {
		w.options.Log.Error("cannot start a client's session process", "error", err)
		return nil, refusal{statusUnavailable, "the worker cannot start a session process for this client; see its log"}
	}
	w.lastID++
	w.clients[c.key], c.token = c, token
	w.tasks.Go(func() {
		c.supervise()
		w.mu.Lock()
		delete(w.clients, c.key)
		w.mu.Unlock()
		close(c.done)
	})
	return c, nil
}

func (w *Worker) dropImages() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.images.drop()
}

// Status is the worker's state, as the control socket reports it.
type Status struct {
	Draining bool     `json:"draining"`
	Clients  []Client `json:"clients"`
}

// Status lists the clients, oldest first.
func (w *Worker) Status() Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	status := Status{Draining: w.draining, Clients: []Client{}}
	for _, c := range w.clients {
		status.Clients = append(status.Clients, c.describe())
	}
	slices.SortFunc(status.Clients, func(a, b Client) int { return cmp.Compare(a.ID, b.ID) })
	return status
}

func (w *Worker) setDraining(draining bool) []*client {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.draining = draining
	return slices.Collect(maps.Values(w.clients))
}

// Drain refuses new clients until [Worker.Resume], and waits for the current ones to leave. It disconnects those that
// remain after the grace period, and returns their number. If the context ends first, they stay connected.
func (w *Worker) Drain(ctx context.Context, grace time.Duration) (ended int, err error) {
	clients := w.setDraining(true)
	period, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	for _, c := range clients {
		select {
		case <-c.done:
		case <-period.Done():
		}
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if !w.Status().Draining {
		return 0, errors.New("the worker was resumed")
	}
	for _, c := range clients {
		select {
		case <-c.done:
		default:
			c.terminate("the worker was drained")
			ended++
		}
	}
	for _, c := range clients {
		select {
		case <-c.done:
		case <-ctx.Done():
			return ended, ctx.Err()
		}
	}
	return ended, nil
}

// Resume admits clients again, and cancels a drain that is waiting.
func (w *Worker) Resume() { w.setDraining(false) }
