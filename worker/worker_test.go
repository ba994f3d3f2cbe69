package worker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	secret          = "secret"
	sessionVariable = "WORKER_TEST_SESSION"
)

// TestMain lets the test binary stand in for the session process.
func TestMain(m *testing.M) {
	if os.Getenv(sessionVariable) == "" {
		os.Exit(m.Run())
	}
	// Echo on each connection that the worker passes over descriptor 3.
	for {
		rights := make([]byte, unix.CmsgSpace(4))
		_, n, _, _, err := unix.Recvmsg(3, make([]byte, 2), rights, 0)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || n == 0 {
			return
		}
		messages, _ := unix.ParseSocketControlMessage(rights[:n])
		fds, _ := unix.ParseUnixRights(&messages[0])
		conn := os.NewFile(uintptr(fds[0]), "lane")
		go func() { _, _ = io.Copy(conn, conn) }()
	}
}

// startWorker serves one client at a time on the loopback address.
func startWorker(t *testing.T) (address string, control Control) {
	token, err := ParseToken(secret)
	if err != nil {
		t.Fatal(err)
	}
	w := New(Options{
		Token:      func() Token { return token },
		Session:    os.Args[0],
		Env:        []string{sessionVariable + "=1"},
		MaxClients: 1,
		Timeout:    time.Minute,
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	control = Control(filepath.Join(t.TempDir(), strings.Repeat("deep", 30)))
	socket, err := control.Listen(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	stopped := make(chan error, 2)
	go func() { stopped <- w.Serve(t.Context(), listener) }()
	go func() { stopped <- control.Serve(t.Context(), socket, w) }()
	t.Cleanup(func() {
		if err := errors.Join(<-stopped, <-stopped); err != nil {
			t.Error(err)
		}
	})
	return listener.Addr().String(), control
}

// connect performs a client's handshake, and checks the worker's status.
func connect(t *testing.T, address, token string, h hello, want handshakeStatus) (net.Conn, key) {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	h.TokenBytes = uint16(copy(h.Token[:], token))
	var response welcome
	err = errors.Join(
		conn.SetDeadline(time.Now().Add(time.Minute)),
		binary.Write(conn, binary.LittleEndian, preface{magic, ProtocolVersion}),
		binary.Write(conn, binary.LittleEndian, h),
		binary.Read(conn, binary.LittleEndian, &response))
	if err != nil || response.Status != want {
		t.Fatalf("got status %d (%s, %v), want %d", response.Status, bytes.Trim(response.Reason[:], "\x00"), err, want)
	}
	return conn, response.Key
}

func TestAClientsLanesReachItsSession(t *testing.T) {
	address, control := startWorker(t)
	connect(t, address, "guess", hello{Role: roleCUDA}, statusWrongToken)
	_, session := connect(t, address, secret, hello{Role: roleCUDA, PID: 7}, statusAccepted)
	connect(t, address, secret, hello{Role: roleCUDA}, statusUnavailable) // over MaxClients
	connect(t, address, secret, hello{Role: roleLane}, statusUnavailable) // no such session
	lane, _ := connect(t, address, secret, hello{Role: roleLane, Key: session}, statusAccepted)
	connect(t, address, secret, hello{Role: roleLane, Key: session}, statusUnavailable) // already open

	echo := make([]byte, 4)
	_, _ = io.WriteString(lane, "ping")
	if _, err := io.ReadFull(lane, echo); err != nil || string(echo) != "ping" {
		t.Errorf("the session answered %q, %v", echo, err)
	}
	status, err := control.Status(t.Context())
	if err != nil || len(status.Clients) != 1 || status.Clients[0].PID != 7 || status.Clients[0].Threads != 1 {
		t.Errorf("the status is %+v, %v", status, err)
	}
}

func TestDrainDisconnectsClientsAndRefusesNewOnes(t *testing.T) {
	address, control := startWorker(t)
	conn, _ := connect(t, address, secret, hello{Role: roleNVML}, statusAccepted)
	if ended, err := control.Drain(t.Context(), 0); ended != 1 || err != nil {
		t.Fatalf("the drain ended %d clients: %v", ended, err)
	}
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the client reads %v", err)
	}
	connect(t, address, secret, hello{Role: roleNVML}, statusUnavailable)
	if err := control.Resume(t.Context()); err != nil {
		t.Fatal(err)
	}
	connect(t, address, secret, hello{Role: roleNVML}, statusAccepted)
}

func TestTheControlSocketIsPrivateAndHasOneOwner(t *testing.T) {
	_, control := startWorker(t)
	if info, err := os.Stat(control.socket()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	if _, err := control.Listen(t.Context()); err == nil {
		t.Error("a second worker took the socket")
	}
}
