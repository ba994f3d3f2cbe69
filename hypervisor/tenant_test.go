package hypervisor

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	"github.com/prorata-gpu/prorata/scheduler"
)

const (
	mib            = 1 << 20
	lockerVariable = "PRORATA_TEST_LOCK_SLOTS"
)

var self = allocator.Caller{PID: os.Getpid(), UID: os.Geteuid()}

// TestMain doubles as a process that owns slot 0 of some grants, as nobody sees their own locks.
func TestMain(m *testing.M) {
	folders := filepath.SplitList(os.Getenv(lockerVariable))
	if len(folders) == 0 {
		os.Exit(m.Run())
	}
	for _, folder := range folders {
		fd := must(unix.Open(filepath.Join(folder, "usage"), unix.O_RDWR, 0))
		must(0, unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1}))
		must(unix.Pwrite(fd, binary.NativeEndian.AppendUint32(nil, 1), 8))
	}
	fmt.Println("ready")
	must(io.Copy(io.Discard, os.Stdin))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// listing is a vendor whose first card has the processes that a test gives it.
type listing struct {
	twoCards
	mu   sync.Mutex
	list func() []device.Process
}

func (l *listing) set(list func() []device.Process) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.list = list
}

func (l *listing) hold(pid int, bytes uint64) {
	l.set(func() []device.Process { return []device.Process{{PID: pid, MemoryBytes: bytes}} })
}

func (l *listing) Processes(d device.Device) ([]device.Process, error) {
	l.mu.Lock()
	list := l.list
	l.mu.Unlock()
	if d.Index != 0 || list == nil {
		return nil, nil
	}
	return list(), nil
}

// bench is a hypervisor that looks at its devices only when it is told to.
type bench struct {
	*Hypervisor
	t       *testing.T
	vendor  *listing
	options Options
}

func newBench(t *testing.T) *bench {
	// The control socket's path just fits in an address, so those of the grants do not.
	dir := must(os.MkdirTemp("/tmp", "prorata-"))
	home := must(Claim(dir, filepath.Join(dir, strings.Repeat("x", 70), "c.sock")))
	b := &bench{t: t, vendor: &listing{}}
	b.options = Options{
		Home: home, Vendors: []device.Vendor{b.vendor}, Strategy: scheduler.CompactFirst{}, Log: slog.New(slog.DiscardHandler),
	}
	b.Hypervisor = must(Open(t.Context(), b.options))
	t.Cleanup(func() {
		b.Close()
		must(0, home.Close())
		must(0, os.RemoveAll(dir))
	})
	return b
}

// grant returns the folder of a new grant.
func (b *bench) grant(bytes uint64) string {
	r := must(b.allocator.Reserve(b.t.Context(), self, api.Request{MemoryBytes: bytes}, b.nomad))
	return r.Edits.Env[device.GrantVariablePrefix+r.Grant.ID]
}

// join starts a process that owns slot 0 of some grants, and returns its pid.
func (b *bench) join(folders ...string) int {
	cmd := exec.Command(os.Args[0])
	cmd.Env = []string{lockerVariable + "=" + strings.Join(folders, ":")}
	input, output := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	must(0, cmd.Start())
	b.t.Cleanup(func() {
		must(0, input.Close())
		must(0, cmd.Wait())
	})
	must(bufio.NewReader(output).ReadString('\n'))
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

func poke(folder string, at int64, value uint64) {
	file := must(os.OpenFile(filepath.Join(folder, "usage"), os.O_WRONLY, 0))
	must(file.WriteAt(binary.NativeEndian.AppendUint64(nil, value), at))
	must(0, file.Close())
}

func peek(folder, name string, at int) uint64 {
	return binary.NativeEndian.Uint64(must(os.ReadFile(filepath.Join(folder, name)))[at:])
}

func dial(t *testing.T, folder string) net.Conn {
	dir := must(os.Open(folder))
	conn := must(net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d/socket", dir.Fd())))
	must(0, dir.Close())
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// ask sends words on a grant's socket, and returns the connection.
func ask(t *testing.T, folder string, words ...uint32) net.Conn {
	conn := dial(t, folder)
	must(0, binary.Write(conn, binary.NativeEndian, words))
	return conn
}

// answer reads until the hypervisor hangs up, and returns "BYTES for PID" or "nothing".
func answer(conn net.Conn) string {
	data := must(io.ReadAll(conn))
	if len(data) != 16 {
		return "nothing" + string(data)
	}
	return fmt.Sprint(binary.NativeEndian.Uint64(data), " for ", binary.NativeEndian.Uint32(data[8:]))
}
