package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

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
		"../testdata/remote/bench.c", filepath.Join(h.Tree.Remote(), "libcuda.so.1"), "-l:libssl.so.3"))
	w := remoterig.StartWorker(h)

	b.Run("prorata", func(b *testing.B) { reportMedians(b, w.Command(program)) })
	b.Run("prorata-1ms", func(b *testing.B) {
		reportMedians(b, w.At(remoterig.Delayed(b, w.Address, time.Millisecond), remoterig.WorkerToken).Command(program,
			"delayed"))
	})
	b.Run("prorata-tls", func(b *testing.B) {
		certificate, key := remoterig.SelfSigned(b)
		cmd := remoterig.StartWorker(h, "--tls-cert", certificate, "--tls-key", key).Command(program, certificate, key)
		cmd.Env = append(cmd.Env, "PRORATA_TLS_CA="+certificate)
		medians := reportMedians(b, cmd)
		for _, call := range []string{"call/round-trip", "sync/round-trip"} {
			reportAtMost(b, medians[call], 1.5, call)
		}
		for _, copied := range []string{"upload-%", "async-upload-%", "download-%", "async-download-%"} {
			if medians[copied] < 80 {
				b.Errorf("%s is %.0f, and must be at least 80", copied, medians[copied])
			}
		}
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

func reportMedians(b *testing.B, cmd *exec.Cmd) map[string]float64 {
	samples := map[string][]float64{}
	for line := range strings.Lines(must.Succeed(b, cmd)) {
		var name string
		var value float64
		_, err := fmt.Sscan(line, &name, &value)
		must.NoError(b, err)
		samples[name] = append(samples[name], value)
	}
	b.ReportMetric(0, "ns/op")
	medians := map[string]float64{}
	for name, values := range samples {
		medians[name] = middle(values)
		b.ReportMetric(medians[name], name)
	}
	return medians
}
