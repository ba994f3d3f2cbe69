package swap

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/hostimage"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

const (
	// maxConns is for each grant, and is as many as it can have processes.
	maxConns = 256
	// messagePeriod bounds the work that one connection can cause.
	messagePeriod = 200 * time.Microsecond
	// sendTimeout drops a process that has stopped reading. It connects again.
	sendTimeout = time.Second
)

// conn is the connection of one swappable process.
type conn struct {
	socket  *net.UnixConn
	changed chan struct{}
	// ended is closed after its last request.
	ended chan struct{}
}

// notify has the process read its orders again.
func (c *conn) notify() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// Serve takes a process's messages, and returns when its connection ends.
func (s *Swapper) Serve(ctx context.Context, grantID string, pid int, socket *net.UnixConn) {
	owner, err := process.Identify(pid)
	c := &conn{socket, make(chan struct{}, 1), make(chan struct{})}
	if err != nil || !s.attach(grantID, c) {
		return
	}
	go func() {
		defer close(c.ended)
		for range c.changed {
			_ = c.send(grantdir.SwapMessage{Kind: grantdir.SwapChanged}, nil) // the reader sees the failure too
		}
	}()
	c.notify() // its orders may have changed while it had no connection
	for err == nil && wait.Sleep(ctx, messagePeriod) {
		err = s.handleMessage(c, grantID, owner)
		s.notify()
	}
	s.detach(c)
	close(c.changed)
	<-c.ended
}

func (s *Swapper) attach(grantID string, c *conn) bool {
	s.lock()
	defer s.mu.Unlock()
	t := s.find(grantID)
	if t == nil || len(t.conns) >= maxConns {
		return false
	}
	t.conns = append(t.conns, c)
	return true
}

func (s *Swapper) detach(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tenants {
		t.conns = slices.DeleteFunc(t.conns, func(other *conn) bool { return other == c })
	}
}

func (s *Swapper) handleMessage(c *conn, grantID string, owner process.Identity) error {
	message, offered, err := c.receive()
	if offered != nil {
		defer func() { _ = offered.Close() }()
	}
	if err != nil || message.Kind != grantdir.SwapImage {
		return err
	}
	image, err := s.backImage(hostimage.Request{
		GrantID: grantID, Owner: owner, Bytes: message.Bytes, Offered: offered, Disconnected: c.ended,
	})
	if err != nil {
		message.Bytes = 0
	}
	return c.send(message, image)
}

// backImage adds the limits to a request, and carries it out.
func (s *Swapper) backImage(r hostimage.Request) (*os.File, error) {
	s.lock()
	t := s.find(r.GrantID)
	if t == nil {
		s.mu.Unlock()
		return nil, errors.New("the grant has ended")
	}
	grant := t.grant
	s.mu.Unlock()

	r.HostLimit = s.HostLimit()
	for _, offer := range s.Offers() {
		if at := grant.Position(offer.UUID); at >= 0 {
			r.GrantLimit += grant.Holdings[at].MemoryBytes
			r.Capacity += offer.MemoryBytes
			r.Node = offer.NUMANode
		}
	}
	image, err := s.images.Back(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.imageErr = err
	return image, err
}

// receive returns a message, and the descriptor that came with it, if any.
func (c *conn) receive() (message grantdir.SwapMessage, file *os.File, err error) {
	data, control := make([]byte, binary.Size(message)), make([]byte, unix.CmsgSpace(4))
	size, controlSize, _, _, err := c.socket.ReadMsgUnix(data, control)
	if err != nil {
		return message, nil, err
	}
	headers, _ := unix.ParseSocketControlMessage(control[:controlSize]) // the kernel has made them
	for i := range headers {
		fds, _ := unix.ParseUnixRights(&headers[i])
		for _, fd := range fds {
			if file != nil {
				_ = file.Close()
			}
			file = os.NewFile(uintptr(fd), "offered image")
		}
	}
	if size != len(data) {
		return message, file, io.ErrUnexpectedEOF
	}
	_, err = binary.Decode(data, binary.NativeEndian, &message)
	return message, file, err
}

// send closes the connection if it fails.
func (c *conn) send(message grantdir.SwapMessage, file *os.File) error {
	data, err := binary.Append(nil, binary.NativeEndian, message)
	err = errors.Join(err, c.socket.SetWriteDeadline(time.Now().Add(sendTimeout)))
	write := func(rights []byte) { _, _, err = c.socket.WriteMsgUnix(data, rights, nil) }
	if err == nil && file == nil {
		write(nil)
	} else if err == nil {
		// The descriptor must stay valid until it is sent, though the image may be freed meanwhile.
		raw, _ := file.SyscallConn() // it fails only for a nil file
		if closedErr := raw.Control(func(fd uintptr) { write(unix.UnixRights(int(fd))) }); closedErr != nil {
			err = closedErr
		}
	}
	if err != nil {
		_ = c.socket.Close()
	}
	return err
}
