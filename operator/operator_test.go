package operator

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/operator/internal/fakenomad"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

func TestReadinessFollowsTheView(t *testing.T) {
	withOperator(t, "a0", func(t *testing.T, f *fixture) {
		expectResponse(t, f.readyz(), http.StatusOK, "ok")
		f.nomad.Deny(fakenomad.Call{Token: fakenomad.OperatorToken})
		advance(staleAfter + time.Second)
		expectResponse(t, f.readyz(), http.StatusServiceUnavailable, "the token is unknown to Nomad")
		expectResponse(t, call(f.Probes(), http.MethodGet, "/healthz", ""), http.StatusOK, "ok")
		f.nomad.Recover()
		advance(10 * time.Second)
		expectResponse(t, f.readyz(), http.StatusOK, "ok")
	})
}

func TestAMissingCapabilityIsAWarningUntilItIsGranted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakenomad.New(t), Options{})
		f.nomad.Deny(fakenomad.Call{Route: fakenomad.PlanJob})
		f.start()
		advance(3 * capabilityRetry)
		expectResponse(t, f.readyz(), http.StatusOK, "the token lacks submit-job in 1 namespace(s)")
		f.nomad.Recover()
		advance(capabilityRetry)
		if got := f.readyz().Body.String(); got != "ok\n" || f.log.Count("lacks submit-job") != 1 {
			t.Errorf("/readyz says %q, and the log:\n%s", got, f.log)
		}
	})
}

func TestTheDashboardPollsOnDemandAndFollowsTheTokensRights(t *testing.T) {
	withOperator(t, "a0", func(t *testing.T, f *fixture) {
		f.submit(sharesJob("job", 1, 40))
		advance(2 * dashboard.Period)
		if f.nomad.Count(fakenomad.Call{Route: fakenomad.NodeStats}) > 0 {
			t.Error("nodes were polled before anyone opened the dashboard")
		}
		read := func() dashboard.Snapshot {
			return decode[dashboard.Snapshot](t, f.request(http.MethodGet, PagePath+"board.json", nil))
		}
		read()
		advance(dashboard.Period)
		gpu := read().Devices[0]
		tenant := gpu.Tenants[0]
		got := fmt.Sprintln(gpu.Free, *gpu.Busy, tenant.Name, *tenant.MemoryUsedBytes>>20, *tenant.ComputeUsedPercent)
		expectText(t, got, "60 60 default/job 512 30")

		// These stats have no summary, like those of the first release of the plugin.
		row := decode[dashboard.View](t, f.request(http.MethodGet, PagePath+"overview.json", nil)).Tenants[0]
		expectText(t, fmt.Sprintln(row.Name, row.Shares, *row.MemoryUsedBytes>>20, row.Cost),
			"default/job 40 512 <nil>")

		f.nomad.Deny(fakenomad.Call{Route: fakenomad.ReadJob, Token: userToken})
		expectText(t, read().Devices[0].Tenants[0].Name, "(other namespaces)")
		f.nomad.Deny(fakenomad.Call{Route: fakenomad.ListNodes, Token: userToken})
		if board := read(); len(board.Devices) > 0 {
			t.Errorf("without node:read, the dashboard is %+v", board)
		}
	})
}

func (f *fixture) once(job *nomad.Job, plan bool) (Outcome, error) {
	source, err := json.Marshal(job)
	if err != nil {
		f.t.Fatal(err)
	}
	parsed, err := jobspec.Parse(source)
	if err != nil {
		f.t.Fatal(err)
	}
	return f.Once(f.t.Context(), parsed, nil, plan)
}

func TestOnce(t *testing.T) {
	for _, test := range []struct {
		name   string
		job    *nomad.Job
		plan   bool
		placed bool
		want   string // a part of the summary's JSON
	}{
		{"a plan", sharesJob("job", 1, 10), true, true, `"shares":[10],"places":[{"node":"a0","cards":[0]}]`},
		{"a gang that fits", gangJob("job", 2), false, true, `"rank":1,"node":"a1","status":"running"`},
		{"a gang that must wait", gangJob("job", 3), false, false, `"phase":"waiting"`},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, fakenomad.New(t, "a0", "a1"), Options{})
				outcome, err := f.once(test.job, test.plan)
				if err != nil {
					t.Fatal(err)
				}
				summary, _ := json.Marshal(outcome.Summary())
				expectText(t, string(summary), test.want)
				registered := f.nomad.Job("job") != nil
				if outcome.Placed() != test.placed || registered == test.plan || len(outcome.Notes) > 0 {
					t.Errorf("registered is %v, and the summary %s", registered, summary)
				}
			})
		})
	}
}

func TestOnceExplainsADenial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakenomad.New(t, "a0"), Options{})
		f.nomad.Deny(fakenomad.Call{Route: fakenomad.RegisterJob})
		_, err := f.once(sharesJob("job", 1, 10), false)
		expectText(t, fmt.Sprint(err), `needs read-job and submit-job in namespace "default"`)
	})
}

// lineWriter sends each log line to a channel.
type lineWriter chan string

func (w lineWriter) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func (w lineWriter) await(t *testing.T, pattern string) []string {
	t.Helper()
	for {
		select {
		case line := <-w:
			if match := regexp.MustCompile(pattern).FindStringSubmatch(line); match != nil {
				return match
			}
		case <-time.After(time.Minute):
			t.Fatalf("nothing like %q was logged", pattern)
		}
	}
}

func TestServeListensReloadsAndStops(t *testing.T) {
	lines, reload := make(lineWriter, 1000), make(chan os.Signal)
	o, err := New(Options{
		Nomad: fakenomad.New(t, "a0").Connect(t), Reload: reload, Log: hclog.New(&hclog.LoggerOptions{Output: lines}),
	})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	served := make(chan error, 1)
	go func() {
		served <- o.Serve(ctx, Endpoints{API: "127.0.0.1:0", Metrics: "127.0.0.1:0", SecureMetrics: true})
	}()
	apiAddress := lines.await(t, `for=API address=(\S+)`)[1]
	metricsAddress := lines.await(t, `for=metrics address=(\S+)`)[1]

	selfSigned := &tls.Config{InsecureSkipVerify: true}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: selfSigned, DisableKeepAlives: true}}
	for url, want := range map[string]string{
		"http://" + apiAddress + "/v1/nodes":     `"ID":"a0"`,
		"https://" + metricsAddress + "/metrics": "prorata_operator_leader",
	} {
		response, err := client.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		expectText(t, string(body), want)
	}

	select {
	case reload <- syscall.SIGHUP:
	case <-time.After(time.Minute):
		t.Error("Serve does not read Options.Reload")
	}
	cancel()
	if err := <-served; err != nil {
		t.Error(err)
	}
}

func TestServeRefusesUnsafeTLSSettings(t *testing.T) {
	connection := fakenomad.New(t).Connect(t)
	connection.Certified = true
	o, err := New(Options{Nomad: connection})
	if err != nil {
		t.Fatal(err)
	}
	for want, endpoints := range map[string]Endpoints{
		"callers must show one too": {API: "127.0.0.1:0"},
		"TLS needs both":            {API: "127.0.0.1:0", CertFile: "cert.pem"},
	} {
		expectText(t, fmt.Sprint(o.Serve(t.Context(), endpoints)), want)
	}
}
