package operator

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"

	nomad "github.com/hashicorp/nomad/api"
)

// hangingTransport counts requests, and never answers them.
type hangingTransport struct{ requests atomic.Int32 }

func (h *hangingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	h.requests.Add(1)
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestNodesThatDoNotAnswerHoldFewConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := &hangingTransport{}
		config := &nomad.Config{Address: "http://nomad.invalid", HttpClient: &http.Client{Transport: transport}}
		client, err := nomad.NewClient(config)
		if err != nil {
			t.Fatal(err)
		}
		records := make(chan error, 4*maxStatsRequests)
		poller := &statsPoller{
			client: client,
			slots:  make(chan struct{}, maxStatsRequests),
			record: func(_ string, stats nodeStats) { records <- stats.err },
		}
		t.Cleanup(poller.wait)
		for node := range maxStatsRequests + 1 {
			poller.request(t.Context(), "0")
			poller.request(t.Context(), fmt.Sprint(node))
		}
		counts := map[error]int{}
		for range maxStatsRequests + 1 {
			counts[<-records]++
		}
		if counts[errStatsTimeout] != maxStatsRequests || counts[errStatsBusy] != 1 {
			t.Errorf("the nodes are shown as %v", counts)
		}
		if got := transport.requests.Load(); got != maxStatsRequests {
			t.Errorf("Nomad got %d requests", got)
		}
	})
}
