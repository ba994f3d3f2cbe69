package host

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestMetricsAgreeWithTheSimulator(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:3").WithMetrics().MustStart()
	var loads []rig.Load
	var ids []string
	for i, limit := range []float64{30, 0, 0, 0} { // capped, alone, and two contending tenants
		request, gpu := rig.Compute(20+float64(i/3*40), limit), min(i, 2)
		request.Use = []string{fmt.Sprint(gpu)}
		grant := h.Reserve(request)
		loads, ids = append(loads, h.Load("", grant)), append(ids, grant.Grant.ID)
		loads[i].AwaitLaunches(10)
		truth, err := h.Simulator().Devices()
		must.NoError(t, err)
		held := float64(truth[gpu].HeldBytes[loads[i].Process.Pid])
		h.AwaitMetric("prorata_grant_memory_used_bytes", ids[i], held)
		h.AwaitMetric("prorata_grant_memory_measured_bytes", ids[i], held)
		must.Equal(t, "the limit", h.Metric("prorata_grant_memory_limit_bytes", ids[i]), 2*rig.GiB)
		must.Equal(t, "the request", h.Metric("prorata_grant_compute_request_ratio", ids[i]),
			request.ComputePercent/100)
	}

	// The counter moves once a second, so it is read just as it has moved.
	busy := func(id string) (float64, time.Time) {
		first, now := h.Metric("prorata_grant_compute_seconds_total", id), 0.0
		must.Eventually(t, func() error {
			now = h.Metric("prorata_grant_compute_seconds_total", id)
			if now == first {
				return fmt.Errorf("grant %s stays at %v s", id, now)
			}
			return nil
		})
		return now, time.Now()
	}
	for i, id := range ids {
		must.Eventually(t, func() error {
			before, start := busy(id)
			want := h.Measure(5*time.Second, loads[i])[0].Busy
			after, end := busy(id)
			got := 100 * (after - before) / end.Sub(start).Seconds()
			t.Logf("grant %d: %.1f%% by the metrics, %.1f%% by the simulator", i, got, want)
			if math.Abs(got-want) > 3 || want < 5 {
				return fmt.Errorf("compute is %.1f%%, and the simulator counts %.1f%%", got, want)
			}
			return nil
		})
	}
	must.Equal(t, "whether the capped tenant was throttled",
		h.Metric("prorata_grant_throttled_seconds_total", ids[0]) > 1, true)

	must.NoError(t, h.Client().Release(t.Context(), ids[0]))
	must.Equal(t, "series of an ended grant", strings.Count(h.Scrape(), ids[0]), 0)
}

func TestPrometheusAnswersTheDashboardAndTheAlerts(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1").WithMetrics().MustStart()
	grant := h.Reserve(api.Request{Shares: 10, Command: strings.ReplaceAll(rig.AwkwardName, "/", "")})
	h.Probe(grant).OutOfMemory("take=20GiB")
	query := startPrometheus(h)

	promtool := need.Program(t, "promtool")
	must.Succeed(t, exec.Command(promtool, "check", "rules", rig.MonitoringExamples+"alerts.yaml"))
	lint := exec.Command(promtool, "check", "metrics")
	lint.Stdin = strings.NewReader(
		strings.Join(regexp.MustCompile(`(?m)^(# \w+ )?prorata_.*\n`).FindAllString(h.Scrape(), -1), ""))
	must.Succeed(t, lint)

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must.NoError(t, json.Unmarshal([]byte(must.ReadFile(t, rig.MonitoringExamples+"dashboard.json")), &dashboard))
	queries := regexp.MustCompile(`prorata_\w+`).FindAllString(
		must.ReadFile(t, rig.MonitoringExamples+"alerts.yaml"), -1)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries,
				strings.NewReplacer("$host", ".*", "$namespace", ".*", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	must.Equal(t, "whether there are queries", len(queries) > 20, true)
	for _, each := range queries {
		if strings.Contains(each, "_swap_") {
			continue // this host has no swap region; internal/telemetry checks those names
		}
		must.Eventually(t, func() error { _, err := query(each); return err })
	}
	series, err := query("prorata_grant_refused_allocations_total == 1")
	must.NoError(t, err)
	must.Equal(t, "the workload", series[0]["workload"],
		strings.NewReplacer("/", "", "\x1b", `\x1b`).Replace(rig.AwkwardName))
	must.Equal(t, "the id", series[0]["id"], grant.Grant.ID)

	manual := must.ReadFile(t, "../../docs/reference/metrics.md")
	for _, name := range regexp.MustCompile(`# TYPE prorata_(?:device_|grant_)?(\w+)`).FindAllStringSubmatch(
		h.Scrape(), -1) {
		must.Contain(t, manual, name[1]+"`")
	}
}

func TestTheProbesAndTheMetricsFile(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1").WithMetrics()
	path := filepath.Join(h.Dir, "logs", "metrics.log")
	h.Args = append(h.Args, "--gpu_metrics_file", path, "--hostname", "node 1")
	h.MustStart()
	answer := func(path string, change ...func(*http.Request)) int {
		status, _ := h.Fetch(h.MetricsURL()+path, change...)
		return status
	}
	must.Equal(t, "readiness", answer("/readyz"), http.StatusOK)
	must.Equal(t, "the answer under another name", answer("/metrics", func(r *http.Request) { r.Host = "example.org" }),
		http.StatusForbidden)
	must.Eventually(t, func() error {
		text, _ := os.ReadFile(path)
		if !strings.HasPrefix(string(text), `tf_gpu_usage,node=node\ 1,pool=nvidia/share,uuid=GPU-`) {
			return fmt.Errorf("the file has %q", text)
		}
		return nil
	})
	must.NoError(t, h.Stop(syscall.SIGTERM))

	h.Config = "deviceSharing: [{uuid: GPU-none, metagpusPerGpu: 10}]"
	h.MustStart()
	must.Equal(t, "readiness with nothing to share", answer("/readyz"), http.StatusServiceUnavailable)
	must.Equal(t, "health with nothing to share", answer("/healthz"), http.StatusOK)
	must.NoError(t, h.Stop(syscall.SIGTERM))
	must.Fail(t, h.Prorata("hypervisor", "--sim", "h100:1", "--state-dir", h.StateDir(),
		"--metrics-bind-address", "localhost"), `"localhost"`, "HOST:PORT")
}
