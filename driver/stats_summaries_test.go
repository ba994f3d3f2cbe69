package driver

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

func TestStatsCarrySummariesThatNameNoJob(t *testing.T) {
	owner := &api.Nomad{ShareIDs: []string{"s1"}, Namespace: "secret", Job: "secret", AllocationID: "running"}
	status := api.Status{
		Devices: []api.Device{idleGPU(firstUUID, "")},
		Grants:  []api.Grant{{ID: "active", Nomad: owner, Devices: []api.Holding{{UUID: firstUUID}}}},
	}
	ended := api.Story{
		ID: "gone", Ended: time.Unix(1, 0), Tenant: api.Tenant{Namespace: "secret", Job: "secret", Allocation: "dead"},
		Devices: []api.StoryDevice{{Terms: api.Terms{UUID: firstUUID}, Use: api.Use{Refusals: 3}}},
	}
	stats := report(status, time.Now(), ended)
	instances := stats.Groups[0].Instances
	for got, want := range map[string]string{
		instances["s1"].Details.Values[nomadkeys.StatSummary].Text.Value:  `"allocation":"running"`,
		instances[nomadkeys.EndedEntry].Details.Values["gone"].Text.Value: `"oom_errors":3`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%s is not in %s", want, got)
		}
	}
	if strings.Contains(stats.String(), "secret") {
		t.Errorf("the stats name a job: %v", stats)
	}
}

func TestHistoriesAreFetchedOnlyWhenDue(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	var requests atomic.Int32
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) > 1 {
			http.NotFound(w, r)
			return
		}
		_ = json.NewEncoder(w).Encode([]api.Story{{ID: "first"}})
	})
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	defer server.Close()

	var cache storyCache
	hypervisor := hypervisorClient{client: api.NewClient(socket)}
	for _, step := range []struct {
		name   string
		at     time.Duration
		grants []api.Grant
		want   int32
	}{
		{"at the start", 0, nil, 1},
		{"after a local grant", time.Second, []api.Grant{{ID: "local"}}, 1},
		{"after the period", storiesPeriod, nil, 2},
		{"after a Nomad grant", storiesPeriod + time.Second, []api.Grant{{ID: "task", Nomad: &api.Nomad{}}}, 3},
	} {
		cache.refresh(t.Context(), hypervisor, step.grants, time.Unix(0, 0).Add(step.at))
		if got := requests.Load(); got != step.want || len(cache.stories) != 1 {
			t.Errorf("%s there are %d requests and %d histories, want %d and 1",
				step.name, got, len(cache.stories), step.want)
		}
	}
}

func TestEachGPUOfAPoolReportsItsCapacityAndItsTenantsOutsideNomad(t *testing.T) {
	owner := &api.Nomad{ShareIDs: []string{"s1"}}
	status := api.Status{
		Devices: []api.Device{idleGPU(firstUUID, "pool"), idleGPU("GPU-other", "pool")},
		Grants: []api.Grant{
			{ID: "local", Devices: []api.Holding{{UUID: firstUUID, Shares: 2}}},
			{ID: "task", Nomad: owner, Devices: []api.Holding{{UUID: firstUUID, Shares: 1}}},
		},
	}
	status.Devices[1].Index = 1
	instances := report(status, time.Now()).Groups[0].Instances
	first := instances["device 0"].Details.Values[nomadkeys.StatCapacity].Text.Value
	second := instances["device 1"].Details.Values[nomadkeys.StatCapacity].Text.Value
	if !strings.Contains(first, `"outside":{"tenants":1,"shares":2,`) {
		t.Errorf("the first GPU has %s", first)
	}
	if !strings.Contains(second, `"uuid":"GPU-other"`) || strings.Contains(second, "outside") {
		t.Errorf("the second GPU has %s", second)
	}
}

func TestTheOperatorRecognizesTheProblemsThatAreNotFailures(t *testing.T) {
	for problem, prefix := range map[string]string{
		withheldProblem: nomadkeys.ProblemWithheld, unreachableProblem: nomadkeys.ProblemUnreachable,
	} {
		if !strings.HasPrefix(problem, prefix) {
			t.Errorf("%q does not begin with %q", problem, prefix)
		}
	}
}
