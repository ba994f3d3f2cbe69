package bench

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// BenchmarkScrape times scrapes of 8 GPUs and 400 grants, and what they do to a tenant's allocations.
func BenchmarkScrape(b *testing.B) {
	h := rig.NewHost(b, "h100:8").WithMetrics().MustStart()
	var last api.Reservation
	for range 400 {
		last = h.Reserve(api.Request{Shares: 2, Command: "serve"})
	}
	tenant := h.Probe(last)
	address := h.MetricsURL() + "/metrics"
	allocate := func() time.Duration {
		start := time.Now()
		tenant.Do("take=1MiB")
		tenant.Do("free")
		return time.Since(start)
	}
	cpu := func() float64 {
		var seconds float64
		_, err := fmt.Sscan(regexp.MustCompile(`\nprocess_cpu_seconds_total (.*)`).FindStringSubmatch(h.Scrape())[1],
			&seconds)
		must.NoError(b, err)
		return seconds
	}
	before := cpu()
	var scrapes, alone, beside []time.Duration
	for range 50 {
		alone = append(alone, allocate())
		done := make(chan time.Duration)
		go func() {
			defer close(done)
			start := time.Now()
			h.Fetch(address)
			done <- time.Since(start)
		}()
		time.Sleep(2 * time.Millisecond) // for the scrape to be under way
		beside, scrapes = append(beside, allocate()), append(scrapes, <-done)
		time.Sleep(2 * time.Millisecond)
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return times[len(times)/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(scrapes), "scrape-ms")
	b.ReportMetric(median(alone), "tenant-alone-ms")
	b.ReportMetric(median(beside), "tenant-beside-ms")

	spent := 1000 * (cpu() - before) / float64(len(scrapes))
	b.ReportMetric(spent, "scrape-cpu-ms")
	if median(scrapes) > 50 {
		b.Errorf("a scrape takes %.1f ms, which is over 50 ms; its own processor time is %.1f ms",
			median(scrapes), spent)
	}
}
