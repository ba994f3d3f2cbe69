package hypervisor

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

// This file plays the part of the stub.

const lockerVariable = "PRORATA_TEST_LOCK_SLOTS"

// TestMain doubles as a process that owns slot 0 of some grants, as no process sees its own locks.
func TestMain(m *testing.M) {
	dirs := filepath.SplitList(os.Getenv(lockerVariable))
	if len(dirs) == 0 {
		os.Exit(m.Run())
	}
	for _, dir := range dirs {
		fd := ht.Must(unix.Open(filepath.Join(dir, "usage"), unix.O_RDWR, 0))
		ht.Must(0, unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1}))
		ht.Must(unix.Pwrite(fd, binary.NativeEndian.AppendUint32(nil, 1), 8))
	}
	fmt.Println("ready")
	ht.Must(io.Copy(io.Discard, os.Stdin))
}

// startTenant starts a process that owns slot 0 of some grants, and returns its pid.
func startTenant(t *testing.T, dirs ...string) int {
	cmd := exec.Command(os.Args[0])
	cmd.Env = []string{lockerVariable + "=" + strings.Join(dirs, ":"), "GORACE=atexit_sleep_ms=0"}
	input, output := ht.Must(cmd.StdinPipe()), ht.Must(cmd.StdoutPipe())
	ht.Check(t, cmd.Start())
	t.Cleanup(func() {
		ht.Check(t, input.Close())
		ht.Check(t, cmd.Wait())
	})
	ht.Must(bufio.NewReader(output).ReadString('\n'))
	return cmd.Process.Pid
}

// These are the fields of slot 0 of the first device, by stub/core/format.h.
const (
	bytesAt = 128 + 8*iota
	seenInAt
	seenOutAt
	lateAt
	epochAt
)

func writeUsage(dir string, at int64, value uint64) {
	file := ht.Must(os.OpenFile(filepath.Join(dir, "usage"), os.O_WRONLY, 0))
	ht.Must(file.WriteAt(binary.NativeEndian.AppendUint64(nil, value), at))
	ht.Must(0, file.Close())
}

func readUsage(dir string, at int) uint64 {
	return binary.NativeEndian.Uint64(ht.Must(os.ReadFile(filepath.Join(dir, "usage")))[at:])
}

// send connects to a grant's socket, and sends some words.
func send(t *testing.T, dir string, words ...uint32) net.Conn {
	handle := ht.Must(os.Open(dir))
	conn := ht.Must(net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d/socket", handle.Fd())))
	ht.Check(t, handle.Close())
	t.Cleanup(func() { _ = conn.Close() })
	if len(words) > 0 {
		ht.Check(t, binary.Write(conn, binary.NativeEndian, words))
	}
	return conn
}

// answer reads until the hypervisor hangs up, and returns "BYTES for PID" or "nothing".
func answer(conn net.Conn) string {
	data := ht.Must(io.ReadAll(conn))
	if len(data) != 16 {
		return "nothing" + string(data)
	}
	return fmt.Sprint(binary.NativeEndian.Uint64(data), " for ", binary.NativeEndian.Uint32(data[8:]))
}
