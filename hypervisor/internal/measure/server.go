// Package measure answers on the grants' sockets, where a process asks how much of a device it holds,
// or opens a line to the arbiter.
// Tenants are not trusted, so each grant has its own bounds, and a flood holds up only its sender.
package measure

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

const (
	// Connections beyond these wait in the kernel's queue.
	maxConnections = 16
	// A grant gets a burst of answers at once, and then one in each interval.
	burst    = 256
	interval = 10 * time.Millisecond
	// patience is for the request to arrive, and again for the vendor.
	patience = time.Second
)

// Func returns the bytes that a process holds on a device.
type Func func(ctx context.Context, uuid string, pid int) (uint64, error)

// LineFunc takes a process's reports, and returns when they end.
type LineFunc func(ctx context.Context, grantID string, pid int, reports io.Reader)

// Server is safe for concurrent use. An idle grant costs it one descriptor and one parked goroutine.
type Server struct {
	measure Func
	line    LineFunc
	tasks   sync.WaitGroup

	mu    sync.Mutex
	stops map[string]func() // by grant; nil once closed
}

// NewServer returns a server with no sockets.
func NewServer(measure Func, line LineFunc) *Server {
	return &Server{measure: measure, line: line, stops: map[string]func(){}}
}

// Add takes over a grant's socket.
func (s *Server) Add(grant ledger.Grant, listener *net.UnixListener) {
	ctx, cancel := context.WithCancel(context.Background())
	stop := func() {
		cancel()
		_ = listener.Close() // there is nothing to flush
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stops == nil {
		stop()
		return
	}
	s.stops[grant.ID] = stop
	s.tasks.Go(func() { s.accept(ctx, grant, listener) })
}

// Drop closes a grant's socket, and does not wait for the answers under way.
func (s *Server) Drop(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stop, ok := s.stops[id]; ok {
		stop()
		delete(s.stops, id)
	}
}

// Close closes every socket, and waits for the answers under way.
func (s *Server) Close() {
	s.mu.Lock()
	for _, stop := range s.stops {
		stop()
	}
	s.stops = nil
	s.mu.Unlock()
	s.tasks.Wait()
}

func (s *Server) accept(ctx context.Context, grant ledger.Grant, listener *net.UnixListener) {
	open := make(chan struct{}, maxConnections)
	var rate pace
	for ctx.Err() == nil {
		open <- struct{}{}
		conn, err := listener.AcceptUnix()
		if err != nil {
			<-open
			sleep(ctx, patience) // the socket is closed, or descriptors have run out
			continue
		}
		s.tasks.Go(func() {
			served := sync.OnceFunc(func() { <-open })
			s.answer(ctx, grant, conn, served)
			_ = conn.Close()
			served()
		})
		sleep(ctx, rate.wait(time.Now()))
	}
}

// answer says nothing if anything is wrong, and the process then goes by its estimates. A line
// counts against the arbiter's bounds and not ours, so it calls served at once.
func (s *Server) answer(ctx context.Context, grant ledger.Grant, conn *net.UnixConn, served func()) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var request grantdir.MeasureRequest
	if conn.SetReadDeadline(time.Now().Add(patience)) != nil || binary.Read(conn, binary.NativeEndian, &request) != nil {
		return
	}
	peer, err := process.Peer(conn)
	if err == nil && request.JoinsTurns() && conn.SetReadDeadline(time.Time{}) == nil {
		served()
		s.line(ctx, grant.ID, int(peer.Pid), conn)
	}
	if err != nil || !request.Valid(grant) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if bytes, err := s.measure(limited, grant.Holdings[request.Device].UUID, int(peer.Pid)); err == nil {
		// So little always fits in the socket's buffer.
		_ = binary.Write(conn, binary.NativeEndian, grantdir.MeasureAnswer{Bytes: bytes, HostPID: uint32(peer.Pid)})
	}
}

// pace is a token bucket, kept as the time at which it will be full again.
type pace struct{ full time.Time }

// wait takes a token, and returns how long it is until there is another.
func (p *pace) wait(now time.Time) time.Duration {
	if p.full.Before(now) {
		p.full = now
	}
	p.full = p.full.Add(interval)
	return max(p.full.Sub(now)-(burst-1)*interval, 0)
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
