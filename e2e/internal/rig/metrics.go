package rig

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	// MonitoringExamples is the directory of the example dashboard and alerts.
	MonitoringExamples = "../../examples/monitoring/"
	// AwkwardName means something to a spreadsheet, a browser, a terminal and most file formats.
	AwkwardName = "=1+1,\"<img/src=x>\"\n\x1b[2J"
	// AwkwardPrinted is how it stands in a terminal.
	AwkwardPrinted = `=1+1,"<img/src=x>"\n\x1b[2J`
)

// WithMetrics has the hypervisor serve metrics on a free port.
func (h Host) WithMetrics() Host {
	h.Args = append(h.Args, "--metrics-bind-address", "127.0.0.1:0")
	return h
}

// LoggedURL waits for a daemon to log the port that it was given.
func (h Host) LoggedURL(daemon *testbed.Daemon, before string) (address string) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		found := regexp.MustCompile(before+`(127\.0\.0\.1:\d+)`).FindAllStringSubmatch(daemon.Log(), -1)
		if found == nil {
			return fmt.Errorf("no address is in the log:\n%s", daemon.Log())
		}
		address = found[len(found)-1][1]
		return nil
	})
	return "http://" + address
}

// MetricsURL returns the base URL of the hypervisor's metrics server.
func (h Host) MetricsURL() string { return h.LoggedURL(h.Daemon, `"serving metrics" address=`) }

// Fetch returns the status and the body of an answer.
func (h Host) Fetch(address string, change ...func(*http.Request)) (int, string) {
	h.T.Helper()
	request, err := http.NewRequestWithContext(h.T.Context(), http.MethodGet, address, nil)
	must.NoError(h.T, err)
	for _, each := range change {
		each(request)
	}
	response, err := http.DefaultClient.Do(request)
	must.NoError(h.T, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	must.NoError(h.T, err)
	return response.StatusCode, string(body)
}

// Scrape returns the hypervisor's metrics as text.
func (h Host) Scrape() string {
	h.T.Helper()
	status, text := h.Fetch(h.MetricsURL() + "/metrics")
	must.Equal(h.T, "the status of a scrape", status, http.StatusOK)
	return text
}

// Metric returns the first series of a name that has some text among its labels, or -1.
func (h Host) Metric(name, label string) float64 {
	h.T.Helper()
	for line := range strings.Lines(h.Scrape()) {
		if strings.HasPrefix(line, name+"{") && strings.Contains(line, label) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			must.NoError(h.T, err)
			return value
		}
	}
	return -1
}

// AwaitMetric waits until [Host.Metric] returns want.
func (h Host) AwaitMetric(name, label string, want float64) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		if got := h.Metric(name, label); got != want {
			return fmt.Errorf("%s of %s is %v, want %v", name, label, got, want)
		}
		return nil
	})
}
