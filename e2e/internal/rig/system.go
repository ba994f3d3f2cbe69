package rig

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
)

// Signal sends a signal to a process.
func Signal(t testing.TB, pid int, number syscall.Signal) {
	t.Helper()
	must.NoError(t, syscall.Kill(pid, number))
}

// AsNobody has a command run as the user nobody, with these supplementary groups.
func AsNobody(cmd *exec.Cmd, groups ...uint32) *exec.Cmd {
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: Nobody, Gid: Nobody, Groups: groups}}
	return cmd
}

// FillDisk leaves a directory's disk with no room, and returns the file that takes it.
func FillDisk(t testing.TB, dir string) string {
	t.Helper()
	filler := filepath.Join(dir, "filler")
	if err := os.WriteFile(filler, make([]byte, 8*MiB), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
	return filler
}

// Tally counts what has happened.
type Tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// Add counts an event.
func (t *Tally) Add(event string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[event]++
}

// Counts returns the counts so far.
func (t *Tally) Counts() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}

// MountTmpfs makes a directory that is a small disk of its own.
func MountTmpfs(t testing.TB, dir, size string) {
	t.Helper()
	must.NoError(t, os.Mkdir(dir, 0o755))
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755,size="+size); err != nil {
		need.Skip(t, "the right to mount: "+err.Error())
	}
	t.Cleanup(func() { must.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
}

// OpenFiles names a process's descriptors so that they can be compared across its restarts. It leaves out
// the connections to Nomad's API, which come and go.
func OpenFiles(pid int) (names []string) {
	tcp, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/tcp", pid))
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, link := range links {
		target, err := os.Readlink(link)
		kind, inode, _ := strings.Cut(strings.TrimSuffix(target, "]"), ":[")
		if err == nil && (kind != "socket" || !strings.Contains(string(tcp), " "+inode+" ")) {
			names = append(names, kind)
		}
	}
	return names
}
