// Package tenantsock answers on the grants' sockets, where a process asks how much of a device it holds, or opens
// a connection for its time-slicing reports or for swapping. Tenants are not trusted, so each grant has its
// own bounds, and a flood holds up only its sender.
package tenantsock

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/unixsock"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

const (
	// Connections beyond these wait in the kernel's queue.
	maxConnections = 16
	// A grant gets a burst of answers at once, and then one in each interval.
	burst    = 256
	interval = 10 * time.Millisecond
	// timeout is for the request to arrive, and again for the driver.
	timeout = time.Second
)

// MeasureFunc returns the bytes that a process holds on one of a grant's devices, and that the grant's other
// processes do.
type MeasureFunc func(ctx context.Context, grant ledger.Grant, position, pid int) (own, siblings uint64, err error)

// ReportsFunc takes a process's time-slicing reports, and returns when they end.
type ReportsFunc func(ctx context.Context, grantID string, pid int, reports io.Reader)

// SwapFunc serves a swappable process, and returns when its connection ends.
type SwapFunc func(ctx context.Context, grantID string, pid int, conn *net.UnixConn)

// Server is safe for concurrent use. An idle grant costs it one descriptor and one parked goroutine.
type Server struct {
	measure MeasureFunc
	reports ReportsFunc
	swap    SwapFunc
	contact func(grantID string)
	tasks   sync.WaitGroup

	mu    sync.Mutex
	stops map[string]func() // by grant; nil once closed
}

// NewServer returns a server with no sockets, which calls contact for each connection. The caller must Close it.
func NewServer(measure MeasureFunc, reports ReportsFunc, swap SwapFunc, contact func(grantID string)) *Server {
	return &Server{measure: measure, reports: reports, swap: swap, contact: contact, stops: map[string]func(){}}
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
	semaphore := make(chan struct{}, maxConnections)
	var bucket tokenBucket
	for ctx.Err() == nil {
		semaphore <- struct{}{}
		conn, err := listener.AcceptUnix()
		if err != nil {
			<-semaphore
			wait.Sleep(ctx, timeout) // the socket is closed, or descriptors have run out
			continue
		}
		s.contact(grant.ID)
		s.tasks.Go(func() {
			release := sync.OnceFunc(func() { <-semaphore })
			s.answer(ctx, grant, conn, release)
			_ = conn.Close()
			release()
		})
		wait.Sleep(ctx, bucket.take(time.Now()))
	}
}

// answer says nothing if anything is wrong, and the process then goes by its estimates. A connection that stays
// open counts against the bounds of the arbiter or the swapper, so it releases its place at once.
func (s *Server) answer(ctx context.Context, grant ledger.Grant, conn *net.UnixConn, release func()) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var request grantdir.MeasureRequest
	if conn.SetReadDeadline(time.Now().Add(timeout)) != nil || binary.Read(conn, binary.NativeEndian, &request) != nil {
		return
	}
	peer, err := unixsock.Peer(conn)
	if err != nil {
		return
	}
	raw, err := conn.SyscallConn()
	if err == nil && request.OpensReports() && conn.SetReadDeadline(time.Time{}) == nil {
		release()
		s.reports(ctx, grant.ID, int(peer.Pid), rawReader{raw})
	}
	if request.OpensSwapping() && conn.SetReadDeadline(time.Time{}) == nil {
		release()
		s.swap(ctx, grant.ID, int(peer.Pid), conn)
	}
	if !request.Valid(grant) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if own, siblings, err := s.measure(limited, grant, int(request.Device), int(peer.Pid)); err == nil {
		answer := grantdir.MeasureAnswer{Bytes: own, HostPID: uint32(peer.Pid), SiblingsMiB: uint32(siblings >> 20)}
		// So little always fits in the socket's buffer.
		_ = binary.Write(conn, binary.NativeEndian, answer)
	}
}

// tokenBucket is kept as the time at which it will be full again.
type tokenBucket struct{ full time.Time }

// take takes a token, and returns how long it is until there is another.
func (b *tokenBucket) take(now time.Time) time.Duration {
	if b.full.Before(now) {
		b.full = now
	}
	b.full = b.full.Add(interval)
	return max(b.full.Sub(now)-(burst-1)*interval, 0)
}
