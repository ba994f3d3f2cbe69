package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// BenchmarkRemote compares a worker on the loopback with plain TCP, and with lupine if
// PRORATA_BENCH_LUPINE names its build directory.
func BenchmarkRemote(b *testing.B) {
	h := rig.StartHost(b, "h100:1")
	program := filepath.Join(h.Dir, "bench")
	must.Succeed(b, exec.Command(need.Program(b, "cc"), "-O2", "-I../../include", "-D_GNU_SOURCE", "-o", program,
		"../testdata/remote/bench.c", filepath.Join(h.Tree.Remote(), "libcuda.so.1")))
	w := remoterig.StartWorker(h)

	b.Run("prorata", func(b *testing.B) { reportMedians(b, w.Command(program)) })
	b.Run("prorata-1ms", func(b *testing.B) {
		reportMedians(b, w.At(delayed(b, w.Address, time.Millisecond), remoterig.WorkerToken).Command(program,
			"delayed"))
	})
	b.Run("prorata-tls", func(b *testing.B) {
		certificate, key := remoterig.SelfSigned(b)
		cmd := remoterig.StartWorker(h, "--tls-cert", certificate, "--tls-key", key).Command(program)
		cmd.Env = append(cmd.Env, "PRORATA_TLS_CA="+certificate)
		reportMedians(b, cmd)
	})
	b.Run("lupine", func(b *testing.B) {
		build := os.Getenv("PRORATA_BENCH_LUPINE")
		if build == "" {
			b.Skip("give its build directory as in: make bench LUPINE=PATH")
		}
		// Its server listens on every address, and asks for no token.
		alone := remoterig.NewNetwork(b)
		server, err := testbed.StartDaemon(alone.Enter(b,
			h.ClientCommand(filepath.Join(build, "lupine_driver_server"))), filepath.Join(h.Dir, "lupine.log"))
		must.NoError(b, err)
		defer func() { _ = server.Stop(syscall.SIGTERM) }()
		must.Eventually(b, func() error {
			return alone.Enter(b, exec.Command("grep", "-q", " 0A ", "/proc/net/tcp")).Run()
		})
		cmd := exec.Command(program)
		cmd.Env = testbed.Environ("LD_LIBRARY_PATH="+build, "LUPINE_SERVER=127.0.0.1:14833")
		reportMedians(b, alone.Enter(b, cmd))
	})
}

func reportMedians(b *testing.B, cmd *exec.Cmd) {
	samples := map[string][]float64{}
	for line := range strings.Lines(must.Succeed(b, cmd)) {
		var name string
		var value float64
		_, err := fmt.Sscan(line, &name, &value)
		must.NoError(b, err)
		samples[name] = append(samples[name], value)
	}
	b.ReportMetric(0, "ns/op")
	for name, values := range samples {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], name)
	}
}

// delayed returns the address of a relay that adds to each round trip, half each way.
func delayed(t testing.TB, address string, added time.Duration) string {
	return remoterig.Impostor(t, func(client net.Conn) {
		server, err := net.Dial("tcp", address)
		if err != nil {
			return
		}
		var other sync.WaitGroup
		other.Go(func() { passLate(server, client, added/2) })
		passLate(client, server, added/2)
		other.Wait()
	})
}

func passLate(to, from net.Conn, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{slices.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	// Go's own timers are good only to a millisecond.
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	for p := range packets {
		for left := time.Until(p.due); left > 0; left = time.Until(p.due) {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(left.Nanoseconds())), nil)
		}
		_, _ = to.Write(p.data)
	}
	_ = to.Close()
}
