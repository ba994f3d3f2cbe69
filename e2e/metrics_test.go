package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

func TestMetricsAgreeWithTheSimulator(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:3").monitored().start()
	var loads []load
	var ids []string
	for i, limit := range []float64{30, 0, 0, 0} { // capped, alone, and two rivals
		request, card := compute(20+float64(i/3*40), limit), min(i, 2)
		request.Use = []string{fmt.Sprint(card)}
		grant := h.reserve(request)
		loads, ids = append(loads, h.load("", grant)), append(ids, grant.Grant.ID)
		loads[i].awaitLaunches(10)
		truth, err := h.simulator().Truth()
		check(t, err)
		held := float64(truth[card].HeldBytes[loads[i].Process.Pid])
		h.awaitMetric("prorata_grant_memory_used_bytes", ids[i], held)
		h.awaitMetric("prorata_grant_memory_measured_bytes", ids[i], held)
		equal(t, "the limit", h.metric("prorata_grant_memory_limit_bytes", ids[i]), 2*GiB)
		equal(t, "the request", h.metric("prorata_grant_compute_request_ratio", ids[i]), request.ComputePercent/100)
	}

	// The counter moves once a second, so it is read just as it has moved.
	busy := func(id string) (float64, time.Time) {
		first, now := h.metric("prorata_grant_compute_seconds_total", id), 0.0
		eventually(t, func() error {
			if now = h.metric("prorata_grant_compute_seconds_total", id); now == first {
				return fmt.Errorf("grant %s stays at %v s", id, now)
			}
			return nil
		})
		return now, time.Now()
	}
	for i, id := range ids {
		eventually(t, func() error {
			before, start := busy(id)
			want := h.watch(5*time.Second, loads[i])[0].busy
			after, end := busy(id)
			got := 100 * (after - before) / end.Sub(start).Seconds()
			t.Logf("grant %d: %.1f%% by the metrics, %.1f%% by the simulator", i, got, want)
			if math.Abs(got-want) > 3 || want < 5 {
				return fmt.Errorf("compute is %.1f%%, and the simulator counts %.1f%%", got, want)
			}
			return nil
		})
	}
	equal(t, "whether the capped tenant was throttled", h.metric("prorata_grant_throttled_seconds_total", ids[0]) > 1, true)

	check(t, h.Client().Release(t.Context(), ids[0]))
	equal(t, "series of an ended grant", strings.Count(h.scrape(), ids[0]), 0)
}

func TestPrometheusAnswersTheDashboardAndTheAlerts(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1").monitored().start()
	grant := h.reserve(api.Request{Shares: 10, Command: strings.ReplaceAll(awkwardName, "/", "")})
	h.probe(grant).refused("take=20GiB")
	query := h.prometheus()

	promtool := needProgram(t, "promtool")
	succeed(t, exec.Command(promtool, "check", "rules", monitoringExamples+"alerts.yaml"))
	lint := exec.Command(promtool, "check", "metrics")
	lint.Stdin = strings.NewReader(strings.Join(regexp.MustCompile(`(?m)^(# \w+ )?prorata_.*\n`).FindAllString(h.scrape(), -1), ""))
	succeed(t, lint)

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	check(t, json.Unmarshal([]byte(readText(t, monitoringExamples+"dashboard.json")), &dashboard))
	queries := regexp.MustCompile(`prorata_\w+`).FindAllString(readText(t, monitoringExamples+"alerts.yaml"), -1)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$host", ".*", "$namespace", ".*", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	equal(t, "whether there are queries", len(queries) > 20, true)
	for _, each := range queries {
		eventually(t, func() error { _, err := query(each); return err })
	}
	series, err := query("prorata_grant_refused_allocations_total == 1")
	check(t, err)
	equal(t, "the workload", series[0]["workload"], strings.NewReplacer("/", "", "\x1b", `\x1b`).Replace(awkwardName))
	equal(t, "the id", series[0]["id"], grant.Grant.ID)

	manual := readText(t, "../docs/metrics.md")
	for _, name := range regexp.MustCompile(`# TYPE prorata_(?:device_|grant_)?(\w+)`).FindAllStringSubmatch(h.scrape(), -1) {
		contains(t, manual, name[1]+"`")
	}
}

func TestTheProbesAndTheMetricsFile(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1").monitored()
	path := filepath.Join(h.Dir, "logs", "metrics.log")
	h.Args = append(h.Args, "--gpu_metrics_file", path, "--hostname", "node 1")
	h.start()
	answer := func(path string, change ...func(*http.Request)) int {
		status, _ := h.fetch(h.metricsURL()+path, change...)
		return status
	}
	equal(t, "readiness", answer("/readyz"), http.StatusOK)
	equal(t, "the answer under another name", answer("/metrics", func(r *http.Request) { r.Host = "example.org" }), http.StatusForbidden)
	eventually(t, func() error {
		if text, _ := os.ReadFile(path); !strings.HasPrefix(string(text), `tf_gpu_usage,node=node\ 1,pool=nvidia/share,uuid=GPU-`) {
			return fmt.Errorf("the file has %q", text)
		}
		return nil
	})
	check(t, h.Stop(syscall.SIGTERM))

	h.Config = "deviceSharing: [{uuid: GPU-none, metagpusPerGpu: 10}]"
	h.start()
	equal(t, "readiness with nothing to share", answer("/readyz"), http.StatusServiceUnavailable)
	equal(t, "health with nothing to share", answer("/healthz"), http.StatusOK)
	check(t, h.Stop(syscall.SIGTERM))
	fail(t, h.Prorata("hypervisor", "--sim", "h100:1", "--state-dir", h.StateDir(), "--metrics-bind-address", "localhost"), "neither HOST:PORT nor PORT")
}

// BenchmarkScrape times scrapes of 8 GPUs and 400 grants, and what they do to a tenant's allocations.
func BenchmarkScrape(b *testing.B) {
	h := newHost(b, "h100:8").monitored().start()
	var last api.Reservation
	for range 400 {
		last = h.reserve(api.Request{Shares: 2, Command: "serve"})
	}
	tenant := h.probe(last)
	address := h.metricsURL() + "/metrics"
	allocate := func() time.Duration {
		start := time.Now()
		tenant.do("take=1MiB")
		tenant.do("free")
		return time.Since(start)
	}
	cpu := func() float64 {
		var seconds float64
		_, err := fmt.Sscan(regexp.MustCompile(`\nprocess_cpu_seconds_total (.*)`).FindStringSubmatch(h.scrape())[1], &seconds)
		check(b, err)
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
			h.fetch(address)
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
		b.Errorf("a scrape takes %.1f ms, which is over 50 ms; its own processor time is %.1f ms", median(scrapes), spent)
	}
}
