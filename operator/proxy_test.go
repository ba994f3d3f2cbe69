package operator

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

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
