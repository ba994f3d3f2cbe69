package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
	"github.com/prorata-gpu/prorata/operator/planner"
)

const operatorExamples = "../examples/operator/"

// fleet is a Nomad cluster with ACLs: a server, and clients in racks, each with a hypervisor of its own.
// Its nodes are named by rack and position, as in "b1". Those of rack c are in the node pool "spare".
type fleet struct {
	t       testing.TB
	server  *testbed.Agent
	clients map[string]*testbed.Agent
	// admin has a management token, and talks to the server.
	admin *nomad.Client
	// The operator's token has the example policy, and the user's may write to the default namespace.
	operatorToken, userToken string
}

// startServer starts a fleet with no clients, whose server takes a node for dead after some silence.
func startServer(t testing.TB, silence time.Duration) *fleet {
	t.Helper()
	f := &fleet{t: t, clients: map[string]*testbed.Agent{}}
	f.server = f.layOut("", fmt.Sprintf("server {\n min_heartbeat_ttl = \"3s\"\n heartbeat_grace = %q\n}", silence))
	f.server.Role = testbed.Server
	check(t, f.server.Start(t.Context()))
	var err error
	f.admin, err = f.server.API()
	check(t, err)
	management, _, err := f.admin.ACLTokens().Bootstrap(nil)
	check(t, err)
	f.server.Token = management.SecretID
	f.admin.SetSecretID(management.SecretID)
	f.operatorToken = f.token("operator", readText(t, operatorExamples+"policy.hcl"))
	f.userToken = f.token("user", `namespace "default" {
		policy       = "write"
		capabilities = ["alloc-node-exec"]
	}`)
	return f
}

// startFleet starts racks a, b and so on with so many nodes each. spec returns a node's simulated devices.
func startFleet(t testing.TB, spec func(node string) string, racks ...int) *fleet {
	t.Helper()
	return startFleetWith(t, "", spec, racks...)
}

// startFleetWith adds some settings to each client block.
func startFleetWith(t testing.TB, settings string, spec func(node string) string, racks ...int) *fleet {
	t.Helper()
	needRoot(t)
	f := startServer(t, 15*time.Second)
	hostToken := f.token("hypervisor", readText(t, "../examples/nomad/policy.hcl"))

	var starting sync.WaitGroup
	for rack, size := range racks {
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
				}`, name, map[bool]string{false: "default", true: "spare"}[rack == 2],
				'a'+rack, rack+1, position, settings))
			agent.Role, agent.Join, f.clients[name] = testbed.Client, f.server, agent
			address, err := agent.Address()
			check(t, err)
			agent.Host.Env = []string{"NOMAD_ADDR=" + address, "NOMAD_TOKEN=" + hostToken}
			starting.Go(func() {
				if err := errors.Join(agent.Host.Start(t.Context()), agent.Start(t.Context())); err != nil {
					t.Error(err)
				}
			})
		}
	}
	if starting.Wait(); t.Failed() {
		t.FailNow()
	}
	t.Cleanup(f.clear)
	for name := range f.clients {
		eventually(t, func() error {
			if node, err := f.node(name); err != nil || node.Status != nomad.NodeStatusReady || len(node.NodeResources.Devices) == 0 {
				return errors.Join(fmt.Errorf("node %s is not ready with its devices", name), err)
			}
			return nil
		})
	}
	return f
}

func (f *fleet) layOut(spec, config string) *testbed.Agent {
	h := newHost(f.t, spec)
	program := needTool(f.t, "nomad", "nomad=1.11.3") + "/bin/nomad"
	const acl = "acl {\n enabled = true\n token_min_expiration_ttl = \"1s\"\n}\n"
	agent := &testbed.Agent{Nomad: program, Host: h.Host, Config: acl + config + "\n"}
	f.t.Cleanup(func() {
		if agent.Daemon != nil {
			_ = agent.Stop(syscall.SIGKILL)
		}
		endLeftovers(f.t, h.Dir)
		unmountBelow(f.t, agent.Dir())
	})
	return agent
}

// in returns the fleet for a subtest, which leaves it with no jobs.
func (f *fleet) in(t testing.TB) *fleet {
	sub := *f
	sub.t = t
	t.Cleanup(sub.clear)
	return &sub
}

// clear stops all jobs, and purges them once their tasks have ended.
func (f *fleet) clear() {
	everywhere := &nomad.QueryOptions{Namespace: "*"}
	jobs, _, err := f.admin.Jobs().List(everywhere)
	check(f.t, err)
	for _, purge := range []bool{false, true} {
		for _, job := range jobs {
			_, _, err := f.admin.Jobs().Deregister(job.ID, purge, &nomad.WriteOptions{Namespace: job.Namespace})
			check(f.t, err)
		}
		check(f.t, testbed.Await(context.Background(), 90*time.Second, func() error {
			allocations, _, err := f.admin.Allocations().List(everywhere)
			if at := slices.IndexFunc(allocations, holds); at >= 0 {
				return fmt.Errorf("%s is still on %s", allocations[at].Name, allocations[at].NodeName)
			}
			return err
		}))
	}
}

func holds(a *nomad.AllocationListStub) bool {
	return a.ClientStatus == nomad.AllocClientStatusRunning || a.ClientStatus == nomad.AllocClientStatusPending
}

func (f *fleet) token(name, rules string) string {
	f.t.Helper()
	_, err := f.admin.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: name, Rules: rules}, nil)
	check(f.t, err)
	token, _, err := f.admin.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{name}}, nil)
	check(f.t, err)
	return token.SecretID
}

func (f *fleet) node(name string) (*nomad.Node, error) {
	stubs, _, err := f.admin.Nodes().List(nil)
	for _, stub := range stubs {
		if stub.Name == name {
			node, _, err := f.admin.Nodes().Info(stub.ID, nil)
			return node, err
		}
	}
	return nil, errors.Join(fmt.Errorf("there is no node %s", name), err)
}

// kill ends a node's agent and its tasks, as a loss of power would.
func (f *fleet) kill(name string) {
	agent := f.clients[name]
	_ = agent.Stop(syscall.SIGKILL)
	endLeftovers(f.t, agent.Host.Dir)
}

// door is a way into the cluster, with a token.
type door struct {
	*fleet
	address, secret string
	api             *nomad.Client
}

func (f *fleet) door(address, token string) door {
	client, err := nomad.NewClient(&nomad.Config{Address: address, SecretID: token})
	check(f.t, err)
	return door{f, address, token, client}
}

// direct is the user's way to Nomad itself.
func (f *fleet) direct() door { return f.door(f.admin.Address(), f.userToken) }

func (d door) as(token string) door { return d.door(d.address, token) }

func (d door) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = testbed.Environ("NOMAD_ADDR="+d.address, "NOMAD_TOKEN="+d.secret, "NOMAD_CLI_SHOW_HINTS=0")
	return cmd
}

func (d door) cli(args ...string) *exec.Cmd { return d.command(d.server.Nomad, args...) }

func (d door) prorata(args ...string) *exec.Cmd {
	return d.command(d.server.Host.Tree.Program("prorata"), args...)
}

// submit registers jobs, and returns the warnings about the last.
func (d door) submit(jobs ...*nomad.Job) (warnings string) {
	d.t.Helper()
	for _, job := range jobs {
		response, _, err := d.api.Jobs().Register(job, nil)
		check(d.t, err)
		warnings = response.Warnings
	}
	return warnings
}

// refuses submits a job that must be turned away with this status and these words.
func (d door) refuses(job *nomad.Job, status int, wanted ...string) {
	d.t.Helper()
	_, _, err := d.api.Jobs().Register(job, nil)
	contains(d.t, fmt.Sprint(err), append(wanted, fmt.Sprint("code: ", status))...)
}

func (d door) stop(jobs ...string) {
	d.t.Helper()
	for _, job := range jobs {
		_, _, err := d.api.Jobs().Deregister(job, false, nil)
		check(d.t, err)
	}
}

func (d door) queue() (queue planner.Queue) {
	d.t.Helper()
	check(d.t, json.Unmarshal([]byte(succeed(d.t, d.prorata("queue", "--json"))), &queue))
	return queue
}

// awaitWaiting waits until the queue has a job waiting, for a reason that has some words.
func (d door) awaitWaiting(job, words string) (entry planner.Entry) {
	d.t.Helper()
	eventually(d.t, func() error {
		entries := d.queue().Entries
		at := slices.IndexFunc(entries, func(e planner.Entry) bool { return e.ID == job })
		if at < 0 || entries[at].Phase != planner.PhaseWaiting || !strings.Contains(entries[at].Reason, words) {
			return fmt.Errorf("%s is not waiting for %q in %+v", job, words, entries)
		}
		entry = entries[at]
		return nil
	})
	return entry
}

// operatorProcess is a running operator, and the user's way in through it.
type operatorProcess struct {
	door
	*testbed.Daemon
	// urls has where it serves the "API", the "probes" and the "metrics".
	urls map[string]string
}

func (f *fleet) startOperator(args ...string) *operatorProcess {
	f.t.Helper()
	cmd := f.door(f.admin.Address(), f.operatorToken).prorata("operator")
	o := launchOperator(f.t, cmd, args...)
	o.door = f.door(o.urls["API"], f.userToken)
	return o
}

// launchOperator starts a command on ports of its own choosing, and waits until it is ready.
func launchOperator(t testing.TB, cmd *exec.Cmd, args ...string) *operatorProcess {
	t.Helper()
	o := spawnOperator(t, cmd, args...)
	eventually(t, func() error {
		_, err := get(http.DefaultClient, o.urls["probes"]+"/readyz")
		return err
	})
	return o
}

// spawnOperator waits only until the operator listens.
func spawnOperator(t testing.TB, cmd *exec.Cmd, args ...string) *operatorProcess {
	t.Helper()
	const free = "127.0.0.1:0"
	cmd.Args = slices.Concat(cmd.Args, []string{"--bind-address", free, "--health-probe-bind-address", free, "--metrics-bind-address", free, "--log-level", "debug"}, args)
	daemon, err := testbed.StartDaemon(cmd, filepath.Join(t.TempDir(), "operator.log"))
	check(t, err)
	t.Cleanup(func() {
		if _ = daemon.Stop(syscall.SIGTERM); t.Failed() {
			t.Logf("the operator's log:\n%s", daemon.Log())
		}
	})
	o := &operatorProcess{Daemon: daemon, urls: map[string]string{}}
	eventually(t, func() error {
		for _, match := range regexp.MustCompile(`listening: for=(\w+) address=(\S+) tls=(\w+)`).FindAllStringSubmatch(daemon.Log(), -1) {
			o.urls[match[1]] = map[string]string{"false": "http://", "true": "https://"}[match[3]] + match[2]
		}
		if len(o.urls) < 3 {
			return fmt.Errorf("the operator does not listen:\n%s", daemon.Log())
		}
		return nil
	})
	return o
}

func get(client *http.Client, url string) (string, error) {
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return response.Proto + "\n" + string(body), err
}

func (o *operatorProcess) leads() bool {
	metrics, err := get(http.DefaultClient, o.urls["metrics"]+"/metrics")
	check(o.t, err)
	return strings.Contains(metrics, "\nprorata_operator_leader 1\n")
}

// tap is a wire to Nomad on which a test can step in, once, when an operator registers a job.
type tap struct {
	url  string
	next atomic.Pointer[func(pass func())]
}

func (f *fleet) tap() *tap {
	target, err := url.Parse(f.admin.Address())
	check(f.t, err)
	proxy, tap := httputil.NewSingleHostReverseProxy(target), &tap{}
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && r.URL.Path == "/v1/jobs" {
			if step := tap.next.Swap(nil); step != nil {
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
	f.t.Cleanup(server.Close)
	tap.url = server.URL
	return tap
}

// once has the next registration go through step, which may pass it on. The channel closes afterwards.
func (t *tap) once(step func(pass func())) <-chan struct{} {
	done := make(chan struct{})
	t.next.Store(new(func(pass func()) { defer close(done); step(pass) }))
	return done
}

// sleeper returns a service in any node pool, which says who it is and then waits.
func sleeper(name string, count int, shares ...uint64) *nomad.Job {
	var blocks []*nomad.RequestedDevice
	for _, n := range shares {
		blocks = append(blocks, testbed.Shares(n))
	}
	job := testbed.Job(name, "raw_exec", []string{"/bin/sh", "-c", "echo $PRORATA_RANK $WORLD_SIZE $MASTER_ADDR; exec sleep 1000"}, blocks...)
	job.Type, job.NodePool, job.TaskGroups[0].Count = new(nomad.JobTypeService), new(nomad.NodePoolAll), &count
	job.TaskGroups[0].ReschedulePolicy.Interval = new(time.Hour)
	job.TaskGroups[0].Update = &nomad.UpdateStrategy{MaxParallel: new(0)}
	job.TaskGroups[0].Migrate = &nomad.MigrateStrategy{MinHealthyTime: new(time.Millisecond)}
	return job
}

// gangOf returns a batch job whose members each take both cards of a node.
func gangOf(name string, members int, affinity string) *nomad.Job {
	job := sleeper(name, members, 100, 100)
	job.Type, job.TaskGroups[0].Update, job.TaskGroups[0].Migrate = new(nomad.JobTypeBatch), nil, nil
	job.TaskGroups[0].Meta = map[string]string{"prorata_gang": "true", "prorata_tor_affinity": affinity}
	return job
}

// on keeps a job to the nodes whose names match a pattern.
func on(pattern string, job *nomad.Job) *nomad.Job {
	return job.Constrain(nomad.NewConstraint("${node.unique.name}", "regexp", pattern))
}

// live returns a job's allocations that run or are about to, in the order of their nodes.
func (f *fleet) live(job string) []*nomad.AllocationListStub {
	f.t.Helper()
	stubs, _, err := f.admin.Allocations().List(&nomad.QueryOptions{Namespace: "*", Params: map[string]string{"resources": "true"}})
	check(f.t, err)
	stubs = slices.DeleteFunc(stubs, func(a *nomad.AllocationListStub) bool { return a.JobID != job || !holds(a) })
	slices.SortFunc(stubs, func(a, b *nomad.AllocationListStub) int { return strings.Compare(a.NodeName+a.ID, b.NodeName+b.ID) })
	return stubs
}

// awaitRunning waits until a job has just so many allocations, all running and meant to.
func (f *fleet) awaitRunning(job string, count int) (stubs []*nomad.AllocationListStub) {
	f.t.Helper()
	eventually(f.t, func() error {
		stubs = f.live(job)
		if len(stubs) != count || slices.ContainsFunc(stubs, func(a *nomad.AllocationListStub) bool {
			return a.ClientStatus != nomad.AllocClientStatusRunning || a.DesiredStatus != nomad.AllocDesiredStatusRun
		}) {
			return fmt.Errorf("%s has allocations on %q, want %d running", job, nodesOf(stubs), count)
		}
		return nil
	})
	return stubs
}

// settle waits until Nomad has scheduled all that it has been asked to.
func (f *fleet) settle() {
	f.t.Helper()
	eventually(f.t, func() error {
		pending, _, err := f.admin.Evaluations().List(&nomad.QueryOptions{Namespace: "*", Params: map[string]string{"status": "pending"}})
		if slices.ContainsFunc(pending, func(e *nomad.Evaluation) bool { return e.WaitUntil.IsZero() }) {
			return errors.New("an evaluation is pending")
		}
		return err
	})
}

func nodesOf(stubs []*nomad.AllocationListStub) string {
	return joined(stubs, func(a *nomad.AllocationListStub) string { return a.NodeName })
}

func idsOf(stubs []*nomad.AllocationListStub) string {
	return joined(stubs, func(a *nomad.AllocationListStub) string { return a.ID + ":" + a.DesiredStatus })
}

func joined[T any](list []T, text func(T) string) string {
	var words []string
	for _, entry := range list {
		words = append(words, text(entry))
	}
	return strings.Join(words, " ")
}

// firstBlock returns what an allocation got for its first device block.
func firstBlock(a *nomad.AllocationListStub) *nomad.AllocatedDeviceResource {
	return a.AllocatedResources.Tasks[testbed.TaskName].Devices[0]
}

// cardOf names the card of an allocation's first block. Simulated cards have the same UUIDs on every node.
func cardOf(a *nomad.AllocationListStub) string { return a.NodeName + "/" + firstBlock(a).Name }

// awaitLines waits until the last lines of a job's live allocations are these, each after its node's name.
func (f *fleet) awaitLines(job string, want ...string) {
	f.t.Helper()
	eventually(f.t, func() error {
		var got []string
		for _, a := range f.live(job) {
			body, err := f.admin.Raw().Response("/v1/client/fs/cat/"+a.ID+"?path=alloc/logs/main.stdout.0", nil)
			if err != nil {
				return err
			}
			text, _ := io.ReadAll(body)
			check(f.t, body.Close())
			lines := strings.Split(strings.TrimSpace(string(text)), "\n")
			got = append(got, a.NodeName+": "+lines[len(lines)-1])
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the members of %s say %q, want %q", job, got, want)
		}
		return nil
	})
}

func (f *fleet) versionOf(job string) uint64 {
	f.t.Helper()
	found, _, err := f.admin.Jobs().Info(job, nil)
	check(f.t, err)
	return *found.Version
}

// everPlaced counts the allocations that a job has had.
func (f *fleet) everPlaced(job string) int {
	f.t.Helper()
	stubs, _, err := f.admin.Jobs().Allocations(job, false, nil)
	check(f.t, err)
	return len(stubs)
}

// drain empties a node until the end of the test.
func (f *fleet) drain(name string) {
	f.t.Helper()
	node, err := f.node(name)
	check(f.t, err)
	_, err = f.admin.Nodes().UpdateDrain(node.ID, &nomad.DrainSpec{Deadline: -1}, false, nil)
	check(f.t, err)
	f.t.Cleanup(func() {
		_, err := f.admin.Nodes().UpdateDrain(node.ID, nil, true, nil)
		check(f.t, err)
	})
}
