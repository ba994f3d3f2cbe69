package worker

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// heartbeatLane is the lane number under which a client's first connection, its heartbeat, is handed over.
const heartbeatLane = 0xffff

// exitReasons describes the exit statuses that remote/session/session.h defines.
var exitReasons = map[int]string{
	10: "heartbeat timeout",
	11: "protocol violation",
	12: "its session process could not start a thread",
	13: "its session process could not take over a TLS connection",
}

// Client describes one library of one remote process. Program and PID are as the client reported them.
type Client struct {
	ID      int       `json:"id"`
	Address string    `json:"address"`
	Program string    `json:"program"`
	PID     int       `json:"pid"`
	Library string    `json:"library"`
	Since   time.Time `json:"since"`
	// WorkerPID is the process that serves it here.
	WorkerPID int `json:"worker_pid"`
	// Threads is the peak number of the client's threads that made calls at once.
	Threads   int    `json:"threads"`
	Calls     uint64 `json:"calls"`
	HostBytes uint64 `json:"host_bytes"`
}

// client is a session process, with the socket that passes it connections and carries its heartbeats.
type client struct {
	key          key
	token        Token
	cmd          *exec.Cmd
	socket       *net.UnixConn
	timeout      time.Duration
	takesOverTLS bool
	log          *slog.Logger
	ctx          context.Context // its cause says why the worker ended the process
	cancel       context.CancelCauseFunc
	done         chan struct{}

	mu    sync.Mutex
	info  Client
	lanes [maxLanes]bool
}

// socketPair returns one end for this process, and one for a child.
func socketPair(kind int) (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	parentEnd := os.NewFile(uintptr(fds[0]), "ours")
	childEnd := os.NewFile(uintptr(fds[1]), "theirs")
	conn, err := net.FileConn(parentEnd)
	if err := errors.Join(err, parentEnd.Close()); err != nil {
		return nil, nil, errors.Join(err, childEnd.Close())
	}
	return conn.(*net.UnixConn), childEnd, nil
}

// startClient starts a session process. imageCache may be nil.
func startClient(ctx context.Context, options Options, info Client, imageCache *os.File) (*client, error) {
	socket, childEnd, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, err
	}
	defer func() { _ = childEnd.Close() }()
	c := &client{
		socket: socket, takesOverTLS: options.SessionTLS, timeout: options.Timeout, done: make(chan struct{}),
		info: info,
	}
	_, _ = rand.Read(c.key[:]) // it never fails
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.cmd = exec.CommandContext(c.ctx, options.Session,
		strconv.FormatInt(options.Timeout.Milliseconds(), 10), strconv.FormatUint(options.HostBytes, 10))
	c.cmd.Env = options.Env
	c.cmd.Stderr = options.Stderr
	c.cmd.ExtraFiles = []*os.File{childEnd, imageCache}
	if err := c.cmd.Start(); err != nil {
		c.cancel(err)
		return nil, errors.Join(err, socket.Close())
	}
	c.info.WorkerPID = c.cmd.Process.Pid
	c.log = options.Log.With("client", info.ID, "from", info.Address, "program", info.Program)
	c.log.Info("client connected", "library", info.Library, "worker_pid", c.info.WorkerPID)
	return c, nil
}

func (c *client) terminate(reason string) { c.cancel(errors.New(reason)) }

func (c *client) describe() Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.info
}

// openLane marks a lane as open, and reports false if it already was. A lane is the connection of one client thread.
func (c *client) openLane(lane uint16) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lanes[lane] {
		return false
	}
	c.lanes[lane] = true
	c.info.Threads++
	return true
}

// supervise reads the session's heartbeats, and kills it if they stop. It returns once the process has exited, which
// frees all that the client held.
func (c *client) supervise() {
	for {
		var usage struct{ Calls, HostBytes uint64 }
		_ = c.socket.SetReadDeadline(time.Now().Add(c.timeout)) // if this fails, so does the read
		if err := binary.Read(c.socket, binary.LittleEndian, &usage); err != nil {
			if errors.Is(err, os.ErrDeadlineExceeded) {
				c.terminate("its session process stopped responding")
			}
			break
		}
		c.mu.Lock()
		c.info.Calls, c.info.HostBytes = usage.Calls, usage.HostBytes
		c.mu.Unlock()
	}
	err := c.cmd.Wait()
	if reason, ok := exitReasons[c.cmd.ProcessState.ExitCode()]; ok {
		c.log.Warn("client dropped", "reason", reason)
	} else if cause := context.Cause(c.ctx); cause != nil && !errors.Is(cause, context.Canceled) && err != nil {
		c.log.Warn("client dropped", "reason", cause)
	} else if cause == nil && err != nil {
		c.log.Warn("a client's session process failed", "error", err)
	} else {
		c.log.Info("client disconnected")
	}
	c.cancel(nil)
	_ = c.socket.Close()
}

// attach passes a connection's descriptor to the session process, with the keys if it has TLS. Where the session cannot
// use those, it passes one end of a relay instead, and blocks until the relay ends.
func (c *client) attach(conn net.Conn, h hello) error {
	message := handover{Lane: h.Lane}
	if h.Role != roleLane {
		message.Lane = heartbeatLane
	}
	secured, ok := conn.(*securedConn)
	if !ok {
		return c.sendConn(conn.(syscall.Conn), message)
	}
	// The heartbeat is always relayed. It carries no data, and the session's main thread must never block on a record.
	if keys, ok := secured.keys(); ok && c.takesOverTLS && h.Role == roleLane {
		message.Keys = keys
		return c.sendConn(secured.NetConn().(syscall.Conn), message)
	}
	plain, childEnd, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	if err := errors.Join(c.sendConn(childEnd, message), childEnd.Close()); err != nil {
		return errors.Join(err, plain.Close())
	}
	relay(c.ctx, secured, plain)
	return nil
}

// handover comes with each descriptor. It mirrors the structure in remote/session/main.c.
type handover struct {
	Lane uint16
	_    [2]byte
	Keys tlsKeys
}

func (c *client) sendConn(conn syscall.Conn, message handover) error {
	encoded, err := binary.Append(nil, binary.LittleEndian, message)
	if err != nil {
		return err
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var sent error
	err = raw.Control(func(fd uintptr) {
		_, _, sent = c.socket.WriteMsgUnix(encoded, unix.UnixRights(int(fd)), nil)
	})
	return errors.Join(err, sent)
}
