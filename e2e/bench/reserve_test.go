package bench

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

// BenchmarkReserve times the plugin's call to a running hypervisor that has 8 GPUs and 400 grants.
// Each call reuses the shares of a live grant, so it also ends one. Between calls it times a bare
// durable write of as many bytes as the ledger has, which is the floor that the disk sets.
func BenchmarkReserve(b *testing.B) {
	h := rig.StartHost(b, "h100:8")
	var requests []api.Request
	for _, d := range h.Status().Devices {
		for pair := range slices.Chunk(d.ShareIDs(), 2) {
			requests = append(requests, api.Request{ShareIDs: pair})
			h.Reserve(requests[len(requests)-1])
		}
	}
	ledger, err := os.ReadFile(filepath.Join(h.StateDir(), "ledger.json"))
	must.NoError(b, err)

	var reserves, writes []time.Duration
	for i := range 2000 {
		start := time.Now()
		h.Reserve(requests[i%len(requests)])
		reserves = append(reserves, time.Since(start))

		start = time.Now()
		must.NoError(b, fsutil.Write(filepath.Join(h.Dir, "floor"), ledger, 0o600))
		writes = append(writes, time.Since(start))
	}
	must.Equal(b, "grants", len(h.Status().Grants), 400)

	percentile := func(times []time.Duration, p int) float64 {
		slices.Sort(times)
		return times[len(times)*p/100].Seconds() * 1000
	}
	if p99 := percentile(reserves, 99); p99 > 20 {
		b.Errorf("p99 is %.1f ms, which is over 20 ms; a bare write's is %.1f ms", p99, percentile(writes, 99))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentile(reserves, 50), "p50-ms")
	b.ReportMetric(percentile(reserves, 99), "p99-ms")
	b.ReportMetric(percentile(writes, 99), "write-p99-ms")
	b.ReportMetric(percentile(reserves, 50)/percentile(writes, 50), "p50/write-p50")
}
