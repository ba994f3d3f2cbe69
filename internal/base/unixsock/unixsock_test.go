package unixsock

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestListenReplacesAStaleSocketInADeepDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200))
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "socket")
	for _, perm := range []os.FileMode{0o600, 0o666} {
		err := WithAlias(path, func(alias string) error {
			listener, err := Listen(alias, perm)
			if err != nil {
				return err
			}
			defer func() { _ = listener.Close() }()
			conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: alias})
			if err != nil {
				return err
			}
			if peer, err := Peer(conn); err != nil || int(peer.Pid) != os.Getpid() {
				t.Errorf("the peer is %+v, %v", peer, err)
			}
			return conn.Close()
		})
		if err != nil {
			t.Fatal(err)
		}
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != perm {
			t.Errorf("the socket is %v, %v; want mode %v", info, err, perm)
		}
	}
}

func TestListenLeavesAFileThatIsNoSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	if err := os.WriteFile(path, []byte("keep"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Listen(path, 0o600); err == nil {
		t.Error("it listened")
	}
	if data, _ := os.ReadFile(path); string(data) != "keep" {
		t.Errorf("the file now has %q", data)
	}
}
