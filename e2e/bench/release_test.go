package bench

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/install"
)

// maxRegression is how much worse than the release a figure may be.
const maxRegression = 1.1

// pair is the same host under the release's build and under this one.
type pair [2]rig.Host

func startPair(b *testing.B, spec string) (hosts pair) {
	released := os.Getenv("PRORATA_BENCH_RELEASE")
	if released == "" {
		b.Skip("it needs a release's build; run make bench")
	}
	for i, tree := range []install.Tree{install.Tree(released), need.Build()} {
		hosts[i] = rig.NewHost(b, spec).WithMetrics()
		hosts[i].Tree = tree
		dropFromPageCache(b, tree.Program("prorata"))
		hosts[i].MustStart()
	}
	return hosts
}

// dropFromPageCache has both binaries start as after a boot. The kernel maps more of a binary that was just linked,
// and that counts as resident memory.
func dropFromPageCache(b *testing.B, path string) {
	file, err := os.Open(path)
	must.NoError(b, err)
	must.NoError(b, file.Sync())
	must.NoError(b, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	must.NoError(b, file.Close())
}

// compare measures a cost on both hosts in alternating order, and reports the medians and their ratio.
func (p pair) compare(b *testing.B, name, unit string, rounds int, cost func(rig.Host) float64) {
	b.Run(name, func(b *testing.B) {
		var samples [2][]float64
		for round := range rounds {
			for _, i := range []int{round % 2, 1 - round%2} {
				samples[i] = append(samples[i], cost(p[i].In(b)))
			}
		}
		median := func(i int) float64 { return slices.Sorted(slices.Values(samples[i]))[rounds/2] }
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(median(0), "release-"+unit)
		b.ReportMetric(median(1), "now-"+unit)
		figure(b, median(1)/median(0), "ratio", median(1) <= maxRegression*median(0))
	})
}

func timed(work func(rig.Host)) func(rig.Host) float64 {
	return func(h rig.Host) float64 {
		began := time.Now()
		work(h)
		return time.Since(began).Seconds() * 1000
	}
}

// BenchmarkAgainstRelease holds the hypervisor and the stub against those of the latest release, in one run.
func BenchmarkAgainstRelease(b *testing.B) {
	b.Run("requests", benchmarkRequests)
	b.Run("idle", benchmarkIdleHost)
	b.Run("stub", benchmarkStubCalls)
}

func benchmarkRequests(b *testing.B) {
	hosts := startPair(b, "h100:8")
	requests, next := map[string][]api.Request{}, map[string]int{}
	for _, h := range hosts {
		for _, d := range h.Status().Devices {
			for ids := range slices.Chunk(d.ShareIDs()[:50], 1) {
				requests[h.Dir] = append(requests[h.Dir], api.Request{ShareIDs: ids})
				h.Reserve(api.Request{ShareIDs: ids})
			}
		}
	}
	hosts.compare(b, "reserve", "ms", 1001, timed(func(h rig.Host) {
		h.Reserve(requests[h.Dir][next[h.Dir]%len(requests[h.Dir])])
		next[h.Dir]++
	}))
	hosts.compare(b, "run", "ms", 301, timed(func(h rig.Host) {
		must.Succeed(h.T, h.Prorata("run", "--shares", "1", "true"))
	}))
	hosts.compare(b, "status", "ms", 301, timed(func(h rig.Host) { h.Status() }))
	hosts.compare(b, "fingerprint", "ms", 1001, timed(func(h rig.Host) {
		_, err := h.Client().Devices(h.T.Context())
		must.NoError(h.T, err)
	}))
	hosts.compare(b, "scrape", "ms", 101, timed(func(h rig.Host) { h.Fetch(h.MetricsURL() + "/metrics") }))
}

func benchmarkIdleHost(b *testing.B) {
	hosts := startPair(b, "h100:8")
	for _, h := range hosts {
		fillHost(h, 400, true)
	}
	time.Sleep(10 * time.Second) // for the last tenants to have been seen
	// An idle GPU is sampled once in this span.
	const span = 10 * time.Second
	hosts.compare(b, "cpu", "%core", 5, func(h rig.Host) float64 {
		before := processorTime(h.T, h.PID())
		time.Sleep(span)
		return 100 * (processorTime(h.T, h.PID()) - before).Seconds() / span.Seconds()
	})
	hosts.compare(b, "memory", "MB", 11, func(h rig.Host) float64 {
		time.Sleep(time.Second / 2)
		return residentMB(h.T, h.PID())
	})
	hosts.compare(b, "restart", "ms", 11, timed(func(h rig.Host) {
		h.Crash()
		h.MustStart()
	}))
}

// benchmarkStubCalls runs both stubs over one build of the simulator, whose own speed is not the point.
func benchmarkStubCalls(b *testing.B) {
	hosts := startPair(b, "h100:1")
	grants := map[string][]api.Reservation{}
	// With a grant each they would be contending tenants, whose launches are metered and paced by the GPU.
	grant := hosts[1].Reserve(api.Request{MemoryBytes: 4 * rig.GiB})
	for _, h := range hosts {
		grant.Edits.Preload = h.Tree.Preload()
		grants[h.Dir] = []api.Reservation{grant}
	}
	program := filepath.Join(filepath.Dir(need.Build().Probe()), "cuda-bench")
	for _, args := range []string{"launch 1 0", "launch 2 0", "pair 1 0", "pair 1 100000", "query 1 0"} {
		hosts.compare(b, strings.ReplaceAll(args, " ", "-"), "ns", 21, func(h rig.Host) float64 {
			words := strings.Fields(must.Succeed(h.T, rig.Under(grants[h.Dir], strings.Fields(program+" "+args)...)))
			nanoseconds, err := strconv.ParseFloat(words[len(words)-1], 64)
			must.NoError(h.T, err)
			return nanoseconds
		})
	}
	hosts.compare(b, "start", "ms", 501, timed(func(h rig.Host) {
		must.NoError(h.T, rig.Under(grants[h.Dir], "/bin/true").Run())
	}))
}
