package host

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// startPrometheus starts one that scrapes the host, and returns a way to get the labels of a query's results.
func startPrometheus(h rig.Host) func(query string) ([]map[string]string, error) {
	config := h.WriteFile("prometheus.yaml",
		fmt.Sprintf("scrape_configs: [{job_name: prorata, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]",
			strings.TrimPrefix(h.MetricsURL(), "http://")))
	daemon, err := testbed.StartDaemon(exec.Command(need.Program(h.T, "prometheus"), "--config.file", config,
		"--storage.tsdb.path", filepath.Join(h.Dir, "tsdb"), "--web.listen-address", "127.0.0.1:0"),
		filepath.Join(h.Dir, "prometheus.log"))
	must.NoError(h.T, err)
	h.T.Cleanup(func() { _ = daemon.Stop(syscall.SIGKILL) })
	address := h.LoggedURL(daemon, `"Listening on".* address=`)
	return func(query string) (series []map[string]string, err error) {
		var answer struct {
			Data struct {
				Result []struct{ Metric map[string]string }
			}
		}
		_, body := h.Fetch(address + "/api/v1/query?query=" + url.QueryEscape(query))
		if json.Unmarshal([]byte(body), &answer) != nil || len(answer.Data.Result) == 0 {
			return nil, fmt.Errorf("%s gives %s", query, body)
		}
		for _, result := range answer.Data.Result {
			series = append(series, result.Metric)
		}
		return series, nil
	}
}
