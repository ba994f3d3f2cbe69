package operatorrig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Examples is the directory of the operator's example files.
const Examples = "../../examples/operator/"

// Fleet is a Nomad cluster with ACLs: a server, and clients in racks, each with a hypervisor of its own.
// Its nodes are named by rack and position, as in "b1". Those of rack c are in the node pool "spare".
type Fleet struct {
	T       testing.TB
	Server  *testbed.Agent
	Clients map[string]*testbed.Agent
	// Admin has a management token, and talks to the server.
	Admin *nomad.Client
	// The operator's token has the example policy, and the user's may write to the default namespace.
	OperatorToken, UserToken string
}

// StartServer starts a fleet with no clients, whose server takes a node for dead after some silence.
func StartServer(t testing.TB, silence time.Duration) *Fleet {
	t.Helper()
	f := &Fleet{T: t, Clients: map[string]*testbed.Agent{}}
	f.Server = f.layOut("", fmt.Sprintf("server {\n min_heartbeat_ttl = \"3s\"\n heartbeat_grace = %q\n}", silence))
	f.Server.Role = testbed.Server
	must.NoError(t, f.Server.Start(t.Context()))
	var err error
	f.Admin, err = f.Server.API()
	must.NoError(t, err)
	management, _, err := f.Admin.ACLTokens().Bootstrap(nil)
	must.NoError(t, err)
	f.Server.Token = management.SecretID
	f.Admin.SetSecretID(management.SecretID)
	f.OperatorToken = f.NewToken("operator", must.ReadFile(t, Examples+"policy.hcl"))
	f.UserToken = f.NewToken("user", `namespace "default" {
		policy       = "write"
		capabilities = ["alloc-node-exec"]
	}`)
	return f
}

// StartFleet starts racks a, b and so on with so many nodes each. spec returns a node's simulated devices.
func StartFleet(t testing.TB, spec func(node string) string, racks ...int) *Fleet {
	t.Helper()
	return StartFleetWith(t, "", spec, racks...)
}

// StartFleetWith adds some settings to each client block.
func StartFleetWith(t testing.TB, settings string, spec func(node string) string, racks ...int) *Fleet {
	t.Helper()
	need.Root(t)
	f := StartServer(t, 15*time.Second)
	hostToken := f.NewToken("hypervisor", must.ReadFile(t, "../../examples/nomad/policy.hcl"))

	var starting sync.WaitGroup
	var failed atomic.Bool
	for rack, size := range racks {
		pool := "default"
		if rack == 2 {
			pool = "spare"
		}
		for position := range size {
			name := fmt.Sprintf("%c%d", 'a'+rack, position)
			// The addresses are those of the example topology, and nothing connects to them.
			agent := f.layOut(spec(name), fmt.Sprintf(`name = %q
				client {
					node_pool = %q
					memory_total_mb = 393216
					gc_max_allocs = 1000
					gc_disk_usage_threshold = 100
					meta {
						prorata_tor = "%c"
						prorata_address = "192.0.2.%d%d"
					}
					%s
				}`, name, pool,
				'a'+rack, rack+1, position, settings))
			agent.Role, agent.Join, f.Clients[name] = testbed.Client, f.Server, agent
			address, err := agent.Address()
			must.NoError(t, err)
			agent.Host.Env = []string{"NOMAD_ADDR=" + address, "NOMAD_TOKEN=" + hostToken}
			starting.Go(func() {
				if err := errors.Join(agent.Host.Start(t.Context()), agent.Start(t.Context())); err != nil {
					t.Error(err)
					failed.Store(true)
				}
			})
		}
	}
	starting.Wait()
	if failed.Load() {
		t.FailNow()
	}
	t.Cleanup(f.Clear)
	for name := range f.Clients {
		must.Eventually(t, func() error {
			node, err := f.Node(name)
			if err != nil || node.Status != nomad.NodeStatusReady || len(node.NodeResources.Devices) == 0 {
				return errors.Join(fmt.Errorf("node %s is not ready with its devices", name), err)
			}
			return nil
		})
	}
	return f
}

func (f *Fleet) layOut(spec, config string) *testbed.Agent {
	h := rig.NewHost(f.T, spec)
	program := need.Nomad(f.T)
	const acl = "acl {\n enabled = true\n token_min_expiration_ttl = \"1s\"\n}\n"
	agent := &testbed.Agent{Nomad: program, Host: h.Host, Config: acl + config + "\n"}
	f.T.Cleanup(func() {
		if agent.Daemon != nil {
			_ = agent.Stop(syscall.SIGKILL)
		}
		nomadrig.KillLeftovers(f.T, h.Dir)
		nomadrig.UnmountBelow(f.T, agent.Dir())
	})
	return agent
}

// In returns the fleet for a subtest, which leaves it with no jobs.
func (f *Fleet) In(t testing.TB) *Fleet {
	sub := *f
	sub.T = t
	t.Cleanup(sub.Clear)
	return &sub
}

// Clear stops all jobs, and purges them once their tasks have ended.
func (f *Fleet) Clear() {
	if f.Server.Exited() {
		return
	}
	everywhere := &nomad.QueryOptions{Namespace: "*"}
	jobs, _, err := f.Admin.Jobs().List(everywhere)
	must.NoError(f.T, err)
	for _, purge := range []bool{false, true} {
		for _, job := range jobs {
			_, _, err := f.Admin.Jobs().Deregister(job.ID, purge, &nomad.WriteOptions{Namespace: job.Namespace})
			must.NoError(f.T, err)
		}
		must.NoError(f.T, testbed.Await(context.Background(), 90*time.Second, func() error {
			allocations, _, err := f.Admin.Allocations().List(everywhere)
			if at := slices.IndexFunc(allocations, HoldsResources); at >= 0 {
				return fmt.Errorf("%s is still on %s", allocations[at].Name, allocations[at].NodeName)
			}
			return err
		}))
	}
}

// HoldsResources reports whether an allocation is running or about to.
func HoldsResources(a *nomad.AllocationListStub) bool {
	return a.ClientStatus == nomad.AllocClientStatusRunning || a.ClientStatus == nomad.AllocClientStatusPending
}

// NewToken creates an ACL policy, and returns the secret of a token that has it.
func (f *Fleet) NewToken(name, rules string) string {
	f.T.Helper()
	_, err := f.Admin.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: name, Rules: rules}, nil)
	must.NoError(f.T, err)
	token, _, err := f.Admin.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{name}}, nil)
	must.NoError(f.T, err)
	return token.SecretID
}

// Node returns the node with this name.
func (f *Fleet) Node(name string) (*nomad.Node, error) {
	stubs, _, err := f.Admin.Nodes().List(nil)
	for _, stub := range stubs {
		if stub.Name == name {
			node, _, err := f.Admin.Nodes().Info(stub.ID, nil)
			return node, err
		}
	}
	return nil, errors.Join(fmt.Errorf("there is no node %s", name), err)
}

// KillNode ends a node's agent and its tasks, as a loss of power would.
func (f *Fleet) KillNode(name string) {
	agent := f.Clients[name]
	_ = agent.Stop(syscall.SIGKILL)
	nomadrig.KillLeftovers(f.T, agent.Host.Dir)
}

// Kill ends the whole cluster before its test ends.
func (f *Fleet) Kill() {
	for name := range f.Clients {
		f.KillNode(name)
	}
	_ = f.Server.Stop(syscall.SIGKILL)
}

// Interceptor is a proxy to Nomad in which a test can intervene, once, when an operator registers a job.
type Interceptor struct {
	URL  string
	Next atomic.Pointer[func(pass func())]
}

// Intercept starts an [Interceptor] in front of the server.
func (f *Fleet) Intercept() *Interceptor {
	target, err := url.Parse(f.Admin.Address())
	must.NoError(f.T, err)
	proxy, interceptor := httputil.NewSingleHostReverseProxy(target), &Interceptor{}
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && r.URL.Path == "/v1/jobs" {
			if step := interceptor.Next.Swap(nil); step != nil {
				recorder := httptest.NewRecorder()
				(*step)(func() { proxy.ServeHTTP(recorder, r) })
				w.Header().Set("Content-Encoding", recorder.Header().Get("Content-Encoding"))
				w.WriteHeader(recorder.Code)
				_, _ = recorder.Body.WriteTo(w)
				return
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	f.T.Cleanup(server.Close)
	interceptor.URL = server.URL
	return interceptor
}

// NodesOf returns the names of the allocations' nodes, separated by spaces.
func NodesOf(stubs []*nomad.AllocationListStub) string {
	return Joined(stubs, func(a *nomad.AllocationListStub) string { return a.NodeName })
}

// Joined returns a word for each entry of a list, separated by spaces.
func Joined[T any](list []T, text func(T) string) string {
	var words []string
	for _, entry := range list {
		words = append(words, text(entry))
	}
	return strings.Join(words, " ")
}

// Drain empties a node until the end of the test.
func (f *Fleet) Drain(name string) {
	f.T.Helper()
	node, err := f.Node(name)
	must.NoError(f.T, err)
	_, err = f.Admin.Nodes().UpdateDrain(node.ID, &nomad.DrainSpec{Deadline: -1}, false, nil)
	must.NoError(f.T, err)
	f.T.Cleanup(func() {
		_, err := f.Admin.Nodes().UpdateDrain(node.ID, nil, true, nil)
		must.NoError(f.T, err)
	})
}
