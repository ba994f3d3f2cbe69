// Package fakenomad is an in-memory Nomad API for tests. Its connections are pipes, so it works on the fake clock of
// testing/synctest. It places allocations only where a job's pins and hints say, and checks no capacity.
package fakenomad

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// OperatorToken is the token of the connection that [Server.Connect] returns.
const OperatorToken = "operator"

// Server is one cluster. It is safe for concurrent use.
type Server struct {
	mux      *http.ServeMux
	listener *pipeListener

	mu              sync.Mutex
	index           uint64
	namespacesIndex uint64
	nodes           map[string]*nomad.Node
	jobs            map[string][]*nomad.Job // the versions, newest first
	allocations     []*nomad.AllocationListStub
	variables       map[string]*nomad.Variable
	rejected        map[string]bool
	failures        map[Call]failure
	calls           map[Call]int
	streams         map[chan any]bool
}

// Call selects requests by their route, such as "PUT /v1/jobs", and their token. An empty field matches any.
type Call struct{ Route, Token string }

type failure struct {
	status int
	body   string
}

// New starts a server with idle nodes of the given names, and stops it when the test ends.
func New(t *testing.T, nodes ...string) *Server {
	s := &Server{
		mux:       http.NewServeMux(),
		listener:  &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})},
		nodes:     map[string]*nomad.Node{},
		jobs:      map[string][]*nomad.Job{},
		variables: map[string]*nomad.Variable{},
		rejected:  map[string]bool{},
		failures:  map[Call]failure{},
		calls:     map[Call]int{},
		streams:   map[chan any]bool{},
	}
	s.addRoutes()
	for _, name := range nodes {
		s.AddNode(name)
	}
	server := &http.Server{Handler: s}
	go func() { _ = server.Serve(s.listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return s
}

// Connect returns a connection that has [OperatorToken].
func (s *Server) Connect(t *testing.T) *nomadclient.Connection {
	t.Helper()
	tokenFile := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(tokenFile, []byte(OperatorToken), 0o600); err != nil {
		t.Fatal(err)
	}
	connection, err := nomadclient.Access{Address: "http://nomad.invalid", TokenFile: tokenFile}.Connect()
	if err != nil {
		t.Fatal(err)
	}
	transport := connection.Transport.(*http.Transport)
	transport.DialContext = s.listener.dial
	t.Cleanup(transport.CloseIdleConnections)
	return connection
}

// Fail makes matching requests fail until [Server.Recover] is called.
func (s *Server) Fail(call Call, status int, body string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[call] = failure{status, body}
}

// Deny makes matching requests fail for lack of a capability.
func (s *Server) Deny(call Call) { s.Fail(call, http.StatusForbidden, "Permission denied") }

// Recover ends all failures.
func (s *Server) Recover() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.failures)
}

// Count returns how many matching requests have arrived.
func (s *Server) Count(call Call) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[call]
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, route := s.mux.Handler(r)
	token := r.Header.Get("X-Nomad-Token")
	var injected failure
	s.mu.Lock()
	for call := range map[Call]bool{{route, token}: true, {route, ""}: true, {"", token}: true, {}: true} {
		s.calls[call]++
		injected = cmp.Or(injected, s.failures[call])
	}
	s.mu.Unlock()
	if injected.status != 0 {
		http.Error(w, injected.body, injected.status)
		return
	}
	s.mux.ServeHTTP(w, r)
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }
