package operator

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/internal/fakenomad"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const userToken = "user"

// fixture is an operator in front of a fake Nomad. It must be used inside a synctest bubble.
type fixture struct {
	*Operator
	t       *testing.T
	nomad   *fakenomad.Server
	log     *fakenomad.Log
	handler http.Handler
	stop    func()
}

// newFixture returns an operator that is not running. A node's rack is the first letter of its name.
func newFixture(t *testing.T, server *fakenomad.Server, options Options) *fixture {
	t.Helper()
	log := &fakenomad.Log{}
	options.Nomad, options.Log = server.Connect(t), log.Logger()
	options.Network = NetworkSource{MetaKey: "rack", Version: "2.0", SharedToRs: 2}
	o, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	return &fixture{Operator: o, t: t, nomad: server, log: log, handler: o.Handler()}
}

// start runs the operator until the test ends or stop is called.
func (f *fixture) start() *fixture {
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	f.stop = func() {
		cancel()
		running.Wait()
	}
	f.t.Cleanup(f.stop)
	settle()
	return f
}

// withOperator runs a test on a fake clock, with a running operator and some idle nodes.
func withOperator(t *testing.T, nodes string, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		server := fakenomad.New(t, strings.Fields(nodes)...)
		test(t, newFixture(t, server, Options{Patience: time.Minute}).start())
	})
}

// advance moves the fake clock, and lets all work that is due finish.
func advance(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// settle allows for a few passes over the queue.
func settle() { advance(3 * maxReconcileInterval) }

func (f *fixture) request(method, target string, body any) *httptest.ResponseRecorder {
	f.t.Helper()
	text, err := json.Marshal(body)
	if err != nil {
		f.t.Fatal(err)
	}
	request := httptest.NewRequest(method, target, bytes.NewReader(text))
	request.Header.Set("X-Nomad-Token", userToken)
	response := httptest.NewRecorder()
	f.handler.ServeHTTP(response, request)
	return response
}

func (f *fixture) put(target string, job *nomad.Job) *httptest.ResponseRecorder {
	return f.request(http.MethodPut, target, map[string]any{"Job": job})
}

// submit registers a job that must be accepted, and returns the warnings.
func (f *fixture) submit(job *nomad.Job) string {
	f.t.Helper()
	return decode[nomad.JobRegisterResponse](f.t, f.put("/v1/jobs", job)).Warnings
}

func (f *fixture) expectRunning(id string, nodes ...string) {
	f.t.Helper()
	if got := f.nomad.Running(id); !slices.Equal(got, nodes) {
		f.t.Fatalf("%s runs on %v, want %v; the log is:\n%s", id, got, nodes, f.log)
	}
}

func (f *fixture) readyz() *httptest.ResponseRecorder {
	return call(f.Probes(), http.MethodGet, "/readyz", "")
}

func decode[T any](t *testing.T, response *httptest.ResponseRecorder) (value T) {
	t.Helper()
	if err := json.Unmarshal(response.Body.Bytes(), &value); err != nil {
		t.Fatalf("got %d: %s", response.Code, response.Body)
	}
	return value
}

func expectResponse(t *testing.T, response *httptest.ResponseRecorder, status int, text string) {
	t.Helper()
	if response.Code != status || !strings.Contains(response.Body.String(), text) {
		t.Errorf("got %d: %s\nwant %d with %q", response.Code, response.Body, status, text)
	}
}

func expectText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to contain %q", got, want)
	}
}

// sharesJob returns a job with one task. The meta are the group's keys and values, in turn.
func sharesJob(id string, count int, shares uint64, meta ...string) *nomad.Job {
	block := &nomad.RequestedDevice{Name: "nvidia/share", Count: &shares}
	task := &nomad.Task{Name: "t", Driver: "exec"}
	task.Resources = &nomad.Resources{Devices: []*nomad.RequestedDevice{block}}
	group := &nomad.TaskGroup{Name: new("g"), Count: &count, Tasks: []*nomad.Task{task}}
	for pair := range slices.Chunk(meta, 2) {
		group.SetMeta(pair[0], pair[1])
	}
	return &nomad.Job{ID: &id, TaskGroups: []*nomad.TaskGroup{group}}
}

// gangJob returns a job whose members each take a whole GPU.
func gangJob(id string, members int) *nomad.Job {
	return sharesJob(id, members, 100, jobspec.MetaGang, "true")
}

func firstTask(job *nomad.Job) *nomad.Task { return job.TaskGroups[0].Tasks[0] }
