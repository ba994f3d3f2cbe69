package operator

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

func newHandler(t *testing.T, address string) http.Handler {
	t.Setenv("NOMAD_TOKEN", "the operator's own")
	connection, err := nomadclient.Access{Address: address}.Connect()
	if err != nil {
		t.Fatal(err)
	}
	o, err := New(Options{
		Nomad:   connection,
		Network: NetworkSource{Version: "1.0", SharedToRs: 2},
		Log:     hclog.NewNullLogger(),
	})
	if err != nil {
		t.Fatal(err)
	}
	return o.Handler()
}

func call(handler http.Handler, method, target, body string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(method, target, strings.NewReader(body)))
	return response
}

func TestWhatIsNotAdmittedPassesByteForByteWithNoToken(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, r.Header.Get("X-Nomad-Token")+r.RequestURI+string(body))
	}))
	defer echo.Close()
	handler := newHandler(t, echo.URL)
	const shares = `{"Job": {"ID": "a", "TaskGroups": [{"Tasks": [{"Resources": {"Devices": [{"Name": ` +
		`"nvidia/share"}]}}]}]}}`
	for _, c := range [][3]string{
		{"GET", "/v1/job/a%2Fb?filter=x;y&index=3&wait=5s", ""},
		{"PUT", "/v1/jobs", strings.Replace(shares, "share", "gpu", 1)},
		{"PUT", "/v1/jobs", `{"Job": {"ID": "a", "TaskGroups": [null]}}`},
		{"POST", "/v1/job/a/plan", "not JSON"},
		{"POST", "/v1/job/a/dispatch", shares},
		{"PUT", "/v1/job/a/revert", `{"JobID": "a", "JobVersion": 1}`},
		{"PUT", "/v1/validate/job", shares},
	} {
		if got := call(handler, c[0], c[1], c[2]).Body.String(); got != c[1]+c[2] {
			t.Errorf("%q reached Nomad as %q", c, got)
		}
	}
}

func TestStalledUploadsHoldUpNoOtherJob(t *testing.T) {
	nomad := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "registered")
	}))
	defer nomad.Close()
	handler := newHandler(t, nomad.URL)
	var stalled sync.WaitGroup
	defer stalled.Wait()
	for _, announced := range slices.Repeat([]int64{100, MaxJobBytes}, maxLargeBodies) {
		body, sender := io.Pipe()
		defer sender.CloseWithError(io.ErrUnexpectedEOF)
		request := httptest.NewRequest(http.MethodPut, "/v1/jobs", body)
		request.ContentLength = announced
		stalled.Go(func() { handler.ServeHTTP(httptest.NewRecorder(), request) })
		// The write returns once the handler has read it.
		if _, err := io.WriteString(sender, "{"); err != nil {
			t.Fatal(err)
		}
	}
	if got := call(handler, "PUT", "/v1/jobs", `{"Job": {"ID": "a"}}`); got.Body.String() != "registered" {
		t.Errorf("got %d: %s", got.Code, got.Body)
	}
}

func TestAnOperatorThatIsPointedAtItselfSaysSo(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	defer server.Close()
	handler := newHandler(t, "http://"+server.Listener.Addr().String())
	server.Config.Handler = handler
	server.Start()
	got := call(handler, "GET", "/v1/nodes", "")
	if got.Code != http.StatusLoopDetected || !strings.Contains(got.Body.String(), "NOMAD_ADDR") {
		t.Errorf("got %d: %s", got.Code, got.Body)
	}
}
