package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	monitoringExamples = "../examples/monitoring/"
	// awkwardName means something to a spreadsheet, a browser, a terminal and most file formats.
	awkwardName = "=1+1,\"<img/src=x>\"\n\x1b[2J"
	// awkwardPrinted is how it stands in a terminal.
	awkwardPrinted = `=1+1,"<img/src=x>"\n\x1b[2J`
)

func (h host) monitored() host {
	h.Args = append(h.Args, "--metrics-bind-address", "127.0.0.1:0")
	return h
}

// loggedURL waits for a daemon to log the port that it was given.
func (h host) loggedURL(daemon *testbed.Daemon, before string) (address string) {
	h.t.Helper()
	eventually(h.t, func() error {
		found := regexp.MustCompile(before+`(127\.0\.0\.1:\d+)`).FindAllStringSubmatch(daemon.Log(), -1)
		if found == nil {
			return fmt.Errorf("no address is in the log:\n%s", daemon.Log())
		}
		address = found[len(found)-1][1]
		return nil
	})
	return "http://" + address
}

func (h host) metricsURL() string { return h.loggedURL(h.Daemon, `"serving metrics" address=`) }

// fetch returns the status and the body of an answer.
func (h host) fetch(address string, change ...func(*http.Request)) (int, string) {
	h.t.Helper()
	request, err := http.NewRequestWithContext(h.t.Context(), http.MethodGet, address, nil)
	check(h.t, err)
	for _, each := range change {
		each(request)
	}
	response, err := http.DefaultClient.Do(request)
	check(h.t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	check(h.t, err)
	return response.StatusCode, string(body)
}

func (h host) scrape() string {
	h.t.Helper()
	status, text := h.fetch(h.metricsURL() + "/metrics")
	equal(h.t, "the status of a scrape", status, http.StatusOK)
	return text
}

// metric returns the first series of a name that has some text among its labels, or -1.
func (h host) metric(name, label string) float64 {
	h.t.Helper()
	for line := range strings.Lines(h.scrape()) {
		if strings.HasPrefix(line, name+"{") && strings.Contains(line, label) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			check(h.t, err)
			return value
		}
	}
	return -1
}

func (h host) awaitMetric(name, label string, want float64) {
	h.t.Helper()
	eventually(h.t, func() error {
		if got := h.metric(name, label); got != want {
			return fmt.Errorf("%s of %s is %v, want %v", name, label, got, want)
		}
		return nil
	})
}

// prometheus starts one that scrapes the host, and returns a way to get the labels of a query's results.
func (h host) prometheus() func(query string) ([]map[string]string, error) {
	config := h.file("prometheus.yaml", fmt.Sprintf("scrape_configs: [{job_name: prorata, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]",
		strings.TrimPrefix(h.metricsURL(), "http://")))
	daemon, err := testbed.StartDaemon(exec.Command(needProgram(h.t, "prometheus"), "--config.file", config,
		"--storage.tsdb.path", filepath.Join(h.Dir, "tsdb"), "--web.listen-address", "127.0.0.1:0"), filepath.Join(h.Dir, "prometheus.log"))
	check(h.t, err)
	h.t.Cleanup(func() { _ = daemon.Stop(syscall.SIGKILL) })
	address := h.loggedURL(daemon, `"Listening on".* address=`)
	return func(query string) (series []map[string]string, err error) {
		var answer struct {
			Data struct {
				Result []struct{ Metric map[string]string }
			}
		}
		_, body := h.fetch(address + "/api/v1/query?query=" + url.QueryEscape(query))
		if json.Unmarshal([]byte(body), &answer) != nil || len(answer.Data.Result) == 0 {
			return nil, fmt.Errorf("%s gives %s", query, body)
		}
		for _, result := range answer.Data.Result {
			series = append(series, result.Metric)
		}
		return series, nil
	}
}
