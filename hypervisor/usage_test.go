package hypervisor

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/control"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

// hostWithUsage has records for some days of January, where the second day has none.
func hostWithUsage(t *testing.T) *host {
	h := newHost(t, func(o *Options) { o.Retention = 100 * 365 * 24 * time.Hour })
	h.writeDay(1, `{"id": "a", "day": "2026-01-01"}, {"id": "b", "day": "2026-01-01"}`)
	h.writeDay(2, ``)
	h.writeDay(3, `{"id": "c", "day": "2026-01-03", "job": "two\nlines"}`)
	return h
}

func (h *host) writeDay(day int, records string) {
	path := filepath.Join(h.home.StateDir, "usage", fmt.Sprintf("2026-01-%02d.json", day))
	ht.Check(h.t, os.WriteFile(path, []byte(`{"version": 1, "records": [`+records+`]}`), 0o600))
}

// proxy returns a client whose requests are recorded. Without hasDays, it gets what the first release would answer.
func (h *host) proxy(hasDays bool) (client *api.Client, requests chan string) {
	socket, requests := filepath.Join(ht.TempDir(h.t), "proxy.sock"), make(chan string, 100)
	server := &httptest.Server{Listener: ht.Must(net.Listen("unix", socket)), Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests <- r.URL.RequestURI()
			if r.URL.Path == "/v1/usage/days" && !hasDays {
				http.NotFound(w, r)
				return
			}
			h.control.Handler().ServeHTTP(w, r.WithContext(control.WithCaller(r.Context(), self)))
		}),
	}}
	server.Start()
	h.t.Cleanup(server.Close)
	return api.NewClient(socket), requests
}

func idsOf(records []api.Record) (ids string) {
	for _, record := range records {
		ids += record.ID
	}
	return ids
}

func TestUsageIsFetchedADayAtATime(t *testing.T) {
	client, requests := hostWithUsage(t).proxy(true)
	ht.Equal(t, "the records", idsOf(ht.Must(client.Usage(t.Context(), "", ""))), "abc")
	ht.Contains(t, "the first request", <-requests, "/v1/usage/days")
	for day := 1; day <= 3; day++ {
		ht.Equal(t, "the next", <-requests, fmt.Sprintf("/v1/usage?since=2026-01-0%d&until=2026-01-0%[1]d", day))
	}
	ht.Equal(t, "those of a span", idsOf(ht.Must(client.Usage(t.Context(), "2026-01-02", "2026-01-03"))), "c")
}

func TestUsageComesFromAHypervisorWithoutTheDaysRoute(t *testing.T) {
	client, requests := hostWithUsage(t).proxy(false)
	ht.Equal(t, "the records", idsOf(ht.Must(client.Usage(t.Context(), "", ""))), "abc")
	ht.Equal(t, "the number of requests", len(requests), 2)
	ht.Equal(t, "those of an empty span", idsOf(ht.Must(client.Usage(t.Context(), "2026-02-01", ""))), "")
}

// writeObserver calls a function before each write of an answer.
type writeObserver struct {
	*httptest.ResponseRecorder
	observe func()
}

func (w writeObserver) Write(data []byte) (int, error) {
	w.observe()
	return w.ResponseRecorder.Write(data)
}

func TestUsageIsStreamedBeforeLaterDaysAreRead(t *testing.T) {
	h := hostWithUsage(t)
	response := writeObserver{httptest.NewRecorder(), func() { h.writeDay(3, `{"id": "z", "day": "2026-01-03"}`) }}
	request := httptest.NewRequestWithContext(control.WithCaller(t.Context(), self), http.MethodGet, "/v1/usage", nil)
	h.control.Handler().ServeHTTP(response, request)
	var records []api.Record
	ht.Check(t, json.Unmarshal(response.Body.Bytes(), &records))
	ht.Equal(t, "the records", idsOf(records), "abz")
}

func TestADamagedDayNeverGivesAShortBill(t *testing.T) {
	h := hostWithUsage(t)
	h.writeDay(4, `{"id": `)
	paging, _ := h.proxy(true)
	_, err := paging.Usage(t.Context(), "", "")
	ht.Contains(t, "the error", err, "2026-01-04.json")
	ht.Equal(t, "the days before it", idsOf(ht.Must(paging.Usage(t.Context(), "", "2026-01-03"))), "abc")

	streaming, _ := h.proxy(false)
	_, err = streaming.Usage(t.Context(), "", "")
	ht.ErrorIs(t, "an answer that has begun", err, api.ErrUnreachable)
}
