package operator

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

func TestOnlyTheWaitOfABlockingQueryIsShortened(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.RequestURI)
	}))
	defer echo.Close()
	handler := newHandler(t, echo.URL)
	for sent, want := range map[string]string{
		"/v1/jobs?filter=x;y&index=3":      "/v1/jobs?filter=x;y&index=3&wait=20s",
		"/v1/jobs?wait=5m&index=3":         "/v1/jobs?index=3&wait=20s",
		"/v1/jobs?w%61it=5m&index=3":       "/v1/jobs?index=3&wait=20s",
		"/v1/jobs?index=3&wait=0s":         "/v1/jobs?index=3&wait=20s",
		"/v1/jobs?index=3&wait=&wait=1s":   "/v1/jobs?index=3&wait=20s",
		"/v1/jobs?wait=1500ms&index=3":     "",
		"/v1/jobs?index=3&wait=soon":       "",
		"/v1/jobs?index=0&wait=5m":         "",
		"/v1/event/stream?index=3&wait=1h": "",
	} {
		if want == "" {
			want = sent
		}
		if got := call(handler, http.MethodGet, sent, "").Body.String(); got != want {
			t.Errorf("%s reached Nomad as %s, want %s", sent, got, want)
		}
	}
}

// Nomad's UI watches its job list with a POST.
func TestABlockingQueryWithABodyIsPolledWhenNoConnectionIsFree(t *testing.T) {
	blocked := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Query().Get("wait") == "20s" {
			blocked <- struct{}{}
			<-r.Context().Done()
		}
		_, _ = fmt.Fprintf(w, "%s %s", r.URL.RawQuery, body)
	}))
	defer server.Close()
	connection, err := nomadclient.Access{Address: server.URL}.Connect()
	if err != nil {
		t.Fatal(err)
	}
	o, err := New(Options{
		Nomad: connection, Network: NetworkSource{Version: "1.0", SharedToRs: 2}, Log: hclog.NewNullLogger(),
		MaxConnections: minMaxConnections,
	})
	if err != nil {
		t.Fatal(err)
	}
	handler := o.Handler()

	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for range 2 { // the blocking queries' quota at the smallest limit
		request := httptest.NewRequestWithContext(ctx, http.MethodGet, "/v1/jobs?index=3", nil)
		watchers.Go(func() { handler.ServeHTTP(httptest.NewRecorder(), request) })
		<-blocked
	}
	got := call(handler, http.MethodPost, "/v1/jobs/statuses?index=3", `{"Jobs": []}`).Body.String()
	if want := `index=3&wait=1ms {"Jobs": []}`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNodesThatDoNotAnswerHoldFewConnections(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		<-r.Context().Done()
	}))
	defer server.Close()
	client, err := nomad.NewClient(&nomad.Config{Address: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	records := make(chan string, 4*maxStatsRequests)
	poller := &statsPoller{
		client: client, slots: make(chan struct{}, maxStatsRequests),
		record: func(id string, stats nodeStats) { records <- fmt.Sprint(id, ": ", stats.err) },
	}
	defer poller.wait()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for node := range maxStatsRequests + 1 {
		poller.request(ctx, "0")
		poller.request(ctx, fmt.Sprint(node))
	}
	var all string
	for range maxStatsRequests + 1 {
		all += <-records + "\n"
	}
	if strings.Count(all, errStatsTimeout.Error()) != maxStatsRequests || !strings.Contains(all, errStatsBusy.Error()) {
		t.Errorf("the nodes are shown as:\n%s", all)
	}
	if got := requests.Load(); got > maxStatsRequests {
		t.Errorf("Nomad got %d requests", got)
	}
}
