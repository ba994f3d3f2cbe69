package operator

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
)

const autoscalerExamples = "../../examples/autoscaler/"

// teams is a cluster of three clients with four GPUs: two H100s on a0, one on a1, and an A10 on a2.
type teams struct {
	*operatorrig.Fleet
	tokens map[string]string
	// file is the quota file of the operators that start starts.
	file string
}

func TestTeams(t *testing.T) {
	t.Parallel()
	var c *teams
	for _, test := range []struct {
		name string
		run  func(*testing.T, teams)
	}{
		{"an owner reclaims, and the victim starts again by itself", testReclaim},
		{"a limit holds against a burst, scaling, canaries and direct access", testLimit},
		{"a limit holds against dispatched and periodic children", testChildrenAndLimits},
		{"a capped service is updated, and a held system job starts", testChangesAtALimit},
		{"an update within the guarantee reclaims", testUpdateReclaims},
		{"a batch job's groups each run once, in turn", testGroupsInTurn},
		{"a job is stopped and evaluated before it is purged", testPurge},
		{"gangs reclaim, and are evicted whole", testGangsAndQuotas},
		{"nobody is evicted for a job that Nomad would not place", testNoEvictionInVain},
		{"a bad file changes nothing, and a model's limit steers", testQuotaFile},
		{"a gang preempts by priority, with and without quotas", testGangPreemption},
		{"a size holds on any model", testSizesOnAnyModel},
		{"a size holds in system and dispatched jobs", testSizesEverywhere},
		{"mistakes and pending jobs are explained", testMistakes},
		{"tasks share a GPU, and replicas do not", testTogetherAndApart},
		{"a leader that is killed in a reclaim loses and duplicates nothing", testKillInReclaim},
	} {
		if c == nil {
			specs := map[string]string{"a0": "h100:2", "a1": "h100:1", "a2": "a10:1"}
			c = &teams{Fleet: operatorrig.StartFleet(t, func(node string) string { return specs[node] }, 3)}
			c.tokens = map[string]string{}
			for _, name := range []string{"serving", "research", "batch"} {
				c.tokens[name] = c.NewTeam(name)
			}
		}
		if !t.Run(test.name, func(t *testing.T) {
			test.run(t, teams{c.In(t), c.tokens, filepath.Join(t.TempDir(), "quotas.yaml")})
		}) {
			c.Kill()
			c = nil
		}
	}
}

func (c teams) write(entries ...string) {
	must.WriteFile(c.T, c.file, "quotas:\n- {"+strings.Join(entries, "}\n- {")+"}\n")
}

// start starts an operator with some entries in its quota file, and returns each team's endpoint at it.
func (c teams) start(entries ...string) (o *operatorrig.Operator, serving, research, batch operatorrig.Endpoint) {
	c.write(entries...)
	o = c.StartOperator("--quotas", c.file)
	return o, c.at(o.Endpoint, "serving"), c.at(o.Endpoint, "research"), c.at(o.Endpoint, "batch")
}

func (c teams) at(endpoint operatorrig.Endpoint, team string) operatorrig.Endpoint {
	return endpoint.Team(team, c.tokens[team])
}

func (c teams) job(team, id string) *nomad.Job {
	c.T.Helper()
	job, _, err := c.Admin.Jobs().Info(id, &nomad.QueryOptions{Namespace: team})
	must.NoError(c.T, err)
	return job
}

// asBatch turns a sleeper into a batch job.
func asBatch(job *nomad.Job) *nomad.Job {
	job.Type, job.TaskGroups[0].Update, job.TaskGroups[0].Migrate = new(nomad.JobTypeBatch), nil, nil
	return job
}

func explanation(team operatorrig.Endpoint, job string) func() string {
	return func() string { return must.Run(team.T, team.Prorata("explain", "--cluster", job)).Stdout }
}

func metricsOf(o *operatorrig.Operator) func() string {
	return func() string {
		text, err := operatorrig.Get(http.DefaultClient, o.URLs["metrics"]+"/metrics")
		must.NoError(o.T, err)
		return text
	}
}

func testReclaim(t *testing.T, c teams) {
	const killTimeout = 2 * time.Second
	o, serving, research, batch := c.start("namespace: serving, guaranteed: 1", "namespace: research, guaranteed: 1")
	replicas := operatorrig.Stubborn(operatorrig.Sleeper("replicas", 3, 100), killTimeout)
	replicas.TaskGroups[0].Update = &nomad.UpdateStrategy{Canary: new(1), MinHealthyTime: new(time.Millisecond)}
	must.Equal(t, "the warnings about a job that borrows", batch.Submit(replicas), "")
	research.Submit(asBatch(operatorrig.Sleeper("own", 1, 100)))
	c.AwaitCensus("own=1 replicas=3")
	before := c.Live("replicas")

	must.Contain(t, serving.Submit(operatorrig.Sleeper("owner", 1, 100)),
		"the job is held", "so borrowers are evicted")
	c.AwaitCensus("own=1 owner=1 replicas=2")
	for _, survivor := range c.Live("replicas") {
		if !slices.ContainsFunc(before, func(a *nomad.AllocationListStub) bool { return a.ID == survivor.ID }) {
			t.Errorf("a replica that was not evicted was replaced by %s", survivor.Name)
		}
	}
	all, _, err := batch.API.Jobs().Allocations("replicas", false, nil)
	must.NoError(t, err)
	isEvicted := func(a *nomad.AllocationListStub) bool { return !operatorrig.HoldsResources(a) }
	victim := all[slices.IndexFunc(all, isEvicted)]
	events := victim.TaskStates["main"].Events
	killing := events[slices.IndexFunc(events, func(e *nomad.TaskEvent) bool { return e.Type == nomad.TaskKilling })]
	if grace := victim.TaskStates["main"].FinishedAt.Sub(time.Unix(0, killing.Time)); grace < killTimeout {
		t.Errorf("the victim was killed after %s", grace)
	}

	must.AwaitText(t, explanation(batch, "replicas"), "their owner has reclaimed them", "needs 100 shares",
		"batch has no guarantee")
	seen := batch.Quotas()
	must.Equal(t, "the teams that batch sees", len(seen.Teams), 1)
	must.Equal(t, "its standing", fmt.Sprint(seen.Teams[0].Used, seen.Teams[0].Borrowed, seen.Teams[0].WaitingJobs),
		"2 2 1")
	must.Equal(t, "the waiting jobs that research sees", len(research.Quotas().Waiting), 0)
	must.Contain(t, must.Succeed(t, batch.Prorata("status", "--cluster")), "QUEUED JOB", "batch/replicas")
	must.AwaitText(t, metricsOf(o), `evictions_total{namespace="batch",reason="guarantee"} 1`,
		`quota_borrowed_gpus{model="",namespace="batch"} 2`, `pending_gpus{model=""} 1`,
		`waiting_jobs{namespace="batch"} 1`)

	served, policy := metricsOf(o)(), must.ReadFile(t, autoscalerExamples+"gpu-nodes.hcl")
	series := regexp.MustCompile(`prorata_operator_\w+{.*?}`).FindAllString(policy, -1)
	must.Equal(t, "the series in the Autoscaler's policy", len(series), 2)
	must.Contain(t, served, series...)

	version := *c.job("batch", "replicas").Version
	must.Contain(t, batch.Submit(replicas), "are held")
	must.Equal(t, "the version after the same job is submitted", *c.job("batch", "replicas").Version, version)

	serving.StopJobs("owner")
	c.AwaitCensus("own=1 replicas=3")
	released := c.job("batch", "replicas").TaskGroups[0]
	must.Equal(t, "the canaries of the released job", *released.Update.Canary, 1)
	must.Equal(t, "its constraints", len(released.Constraints), 0)
}

func testLimit(t *testing.T, c teams) {
	o, _, research, _ := c.start("namespace: research, limit: 1")
	direct := c.at(c.Direct(), "research")
	var burst sync.WaitGroup
	for i := range 6 {
		burst.Go(func() { research.Submit(asBatch(operatorrig.Sleeper(fmt.Sprint("burst/", i), 1, 50))) })
	}
	burst.Wait()
	c.AwaitCensus("burst=2")
	// The operator reports its last round, which Nomad can be ahead of.
	must.AwaitText(t, metricsOf(o), `waiting_jobs{namespace="research"} 4`)
	waiting := research.Quotas().Waiting
	must.Equal(t, "the waiting jobs", len(waiting), 4)
	must.Contain(t, explanation(research, waiting[0].ID)(), "research is at its limit of 1 GPU", "What would help")
	if text := metricsOf(o)(); strings.Contains(text, "evictions_total") {
		t.Errorf("the burst went over the limit:\n%s", text)
	}
	c.Clear()

	web := operatorrig.Sleeper("web", 1, 30)
	web.TaskGroups[0].Update = &nomad.UpdateStrategy{Canary: new(1), MinHealthyTime: new(time.Millisecond)}
	research.Submit(web)
	c.AwaitCensus("web=1")
	first := c.Live("web")[0].ID
	scale := func(count int) {
		must.Eventually(t, func() error { // Nomad refuses during a deployment
			_, _, err := direct.API.Jobs().Scale("web", "group", &count, "", false, nil, nil)
			return err
		})
	}
	scale(5)
	must.AwaitText(t, explanation(research, "web"), "2 allocation(s)", "is using 0.9 of its limit of 1 GPU")
	c.AwaitCensus("web=3")
	must.Contain(t, idsOf(c.Live("web")), first)

	web.TaskGroups[0].Count = new(3)
	nomadrig.TaskOf(web).Env = map[string]string{"VERSION": "2"}
	direct.Submit(web)
	must.AwaitText(t, explanation(research, "web"), "1 allocation(s)", "its canaries", "limit of 1 GPU")
	c.AwaitCensus("web=3")

	direct.Submit(asBatch(operatorrig.Sleeper("bypass", 1, 100)))
	must.AwaitText(t, explanation(research, "bypass"), "it was over its namespace's limit")
	c.AwaitCensus("web=3")

	c.write("namespace: research, limit: 3")
	c.AwaitCensus("bypass=1 web=4")
}

func testChildrenAndLimits(t *testing.T, c teams) {
	_, _, research, _ := c.start("namespace: research, limit: 1")
	parent := asBatch(operatorrig.Sleeper("encode", 1, 100))
	parent.ParameterizedJob = &nomad.ParameterizedJobConfig{Payload: "required"}
	research.Submit(parent)
	var children []string
	for range 3 {
		response, _, err := c.at(c.Direct(), "research").API.Jobs().Dispatch("encode", nil, []byte("payload"), "", nil)
		must.NoError(t, err)
		children = append(children, response.DispatchedJobID)
	}
	nightly := asBatch(operatorrig.Sleeper("nightly", 1, 100))
	nightly.Periodic = &nomad.PeriodicConfig{Spec: new("0 0 1 1 *"), SpecType: new(nomad.PeriodicSpecCron)}
	c.at(c.Direct(), "research").Submit(nightly)
	must.Eventually(t, func() error {
		if groups := len(c.job("research", "nightly").TaskGroups); groups != 2 {
			return fmt.Errorf("the periodic job has %d groups", groups)
		}
		return nil
	})
	_, _, err := research.API.Jobs().PeriodicForce("nightly", nil)
	must.NoError(t, err)
	must.AwaitText(t, explanation(research, "nightly"), "nightly/periodic-", "research is at its limit")
	c.AwaitCensus("encode=1")

	must.NoError(t, c.Admin.System().GarbageCollect())
	for _, want := range []string{"encode=1", "encode=1", "nightly=1"} {
		running := slices.IndexFunc(children, func(id string) bool { return len(c.Live(id)) > 0 })
		for _, id := range children {
			if status := *c.job("research", id).Status; status == "dead" {
				t.Fatalf("the held child %s is dead", id)
			}
		}
		research.StopJobs(children[running])
		c.AwaitRunning(children[running], 0)
		children = slices.Delete(children, running, running+1)
		c.AwaitCensus(want)
	}
}

func gang(name string, members, priority int) *nomad.Job {
	job := asBatch(operatorrig.Sleeper(name, members, 100))
	job.Priority, job.TaskGroups[0].Meta = &priority, map[string]string{"prorata_gang": "true"}
	return job
}

func testGangsAndQuotas(t *testing.T, c teams) {
	_, serving, research, batch := c.start("namespace: serving, guaranteed: 2", "namespace: research, limit: 1")
	must.Contain(t, research.Submit(gang("over", 2, 50)),
		"it needs 2 GPUs at once, which is more than the limit of 1 GPU")
	file := jobFile(t, "stock", "namespace = \"research\"\nmeta { prorata_gang = \"true\" }",
		"resources {\n device \"nvidia/share\" { count = 100 }\n device \"nvidia/share\" { count = 100 }\n}")
	result := must.Run(t, research.As(c.Server.Token).Prorata("job", "run", file))
	must.Contain(t, result.Stdout, "more than the limit")

	batch.Submit(gang("borrower", 3, 90))
	c.AwaitCensus("borrower=3")
	serving.Submit(gang("owner", 2, 10))
	c.AwaitCensus("owner=2")
	batch.AwaitWaiting("borrower", "no room for all of its 3 allocations")
	serving.StopJobs("owner")
	c.AwaitCensus("borrower=3")
}

func testNoEvictionInVain(t *testing.T, c teams) {
	_, serving, _, batch := c.start("namespace: serving, guaranteed: 1")
	batch.Submit(on("a1", operatorrig.Sleeper("borrower", 1, 100)))
	c.AwaitCensus("borrower=1")
	before := idsOf(c.Live("borrower"))
	owner := on("a1", operatorrig.Sleeper("owner", 1, 100))
	owner.TaskGroups[0].EphemeralDisk = &nomad.EphemeralDisk{SizeMB: new(1 << 30)} // only Nomad knows about disks
	serving.Submit(owner)
	must.AwaitText(t, explanation(serving, "owner"), "Nomad rejected the nodes", "disk")
	must.Equal(t, "the borrower", idsOf(c.Live("borrower")), before)
}

func testQuotaFile(t *testing.T, c teams) {
	c.write("namespace: research", "namespace: serving, limit: many")
	must.Fail(t, withArgs(c.Connect(c.Admin.Address(), c.OperatorToken).OperatorCommand(), "--quotas", c.file),
		"quotas.yaml:3: limit is \"many\"")

	o, _, research, _ := c.start("namespace: research, model: H100, limit: 0", "namespace: reserch",
		"namespace: serving, guaranteed: 6", "namespace: batch, guaranteed: 2")
	admin := o.As(c.Server.Token)
	report := func(team operatorrig.Endpoint) func() string {
		return func() string { return must.Succeed(t, team.Prorata("quota")) }
	}
	must.AwaitText(t, report(admin), "each is scaled to 50%", `no namespace "reserch"; did you mean "research"?`)
	must.WriteFile(t, c.file, "quotas:\n- {namespace: research, limt: 4}\n")
	must.AwaitText(t, report(admin), "last good version stays in force", `quotas.yaml:2: unknown key "limt"`)
	must.AwaitText(t, o.Log, `quotas.yaml:2: unknown key`)
	if text := report(research)(); strings.Contains(text, "serving") || strings.Contains(text, "quotas.yaml") {
		t.Errorf("a team sees too much:\n%s", text)
	}

	research.Submit(operatorrig.Sleeper("steered", 2, 100))
	c.AwaitCensus("steered=1")
	must.Equal(t, "its node", operatorrig.NodesOf(c.Live("steered")), "a2")
	must.AwaitText(t, explanation(research, "steered"), "research is at its limit of 0 H100 GPUs")

	must.NoError(t, o.Stop(syscall.SIGTERM))
	c.StartOperator()
	c.AwaitCensus("steered=2") // with no quota file, nothing stays held
}

func testPurge(t *testing.T, c teams) {
	_, serving, research, _ := c.start("namespace: research, limit: 1")
	jobs := []string{"purged/1", "purged/2", "purged/3"}
	for _, id := range jobs {
		research.Submit(operatorrig.Sleeper(id, 1, 100))
	}
	must.AwaitText(t, explanation(research, jobs[2]), "at its limit")
	_, _, err := serving.API.Jobs().Deregister(jobs[0], true, &nomad.WriteOptions{Namespace: "research"})
	must.Contain(t, fmt.Sprint(err), "403")
	must.Equal(t, "whether another team's purge has stopped the job", *c.job("research", jobs[0]).Stop, false)

	for _, id := range jobs {
		_, meta, err := research.API.Jobs().Deregister(id, true, nil)
		must.NoError(t, err)
		evaluations, _, err := research.API.Jobs().Evaluations(id, nil)
		must.NoError(t, err)
		if !slices.ContainsFunc(evaluations, func(e *nomad.Evaluation) bool {
			return e.TriggeredBy == "job-deregister" && e.Status != nomad.EvalStatusPending &&
				e.ModifyIndex < meta.LastIndex
		}) {
			t.Errorf("%s was purged before Nomad had evaluated its stop", id)
		}
		_, _, err = research.API.Jobs().Info(id, nil)
		must.Contain(t, fmt.Sprint(err), "404")
	}
	c.AwaitCensus("")
}

func testGangPreemption(t *testing.T, c teams) {
	setPreemption := func(on bool) {
		config := &nomad.SchedulerConfiguration{PreemptionConfig: nomad.PreemptionConfig{BatchSchedulerEnabled: on}}
		_, _, err := c.Admin.Operator().SchedulerSetConfiguration(config, nil)
		must.NoError(t, err)
	}
	t.Cleanup(func() { setPreemption(false) })
	o := c.StartOperator()
	research := c.at(o.Endpoint, "research")
	research.Submit(gang("low", 3, 20))
	c.AwaitCensus("low=3")
	research.Submit(gang("huge", 4, 90), gang("urgent", 2, 80))
	research.AwaitWaiting("urgent", "needs 2 nodes")
	setPreemption(true)
	c.AwaitCensus("urgent=2")
	must.NoError(t, o.Stop(syscall.SIGTERM))

	_, serving, research, _ := c.start("namespace: research")
	serving.Submit(gang("other-team", 3, 100))
	research.Submit(gang("first", 3, 90))
	c.AwaitCensus("first=3")
}

func testKillInReclaim(t *testing.T, c teams) {
	c.write("namespace: serving, guaranteed: 1")
	interceptor := c.Intercept()
	leader := operatorrig.LaunchOperator(t, c.Connect(interceptor.URL, c.OperatorToken).OperatorCommand(),
		"--quotas", c.file, "--leader-elect")
	leader.Endpoint = c.Connect(leader.URLs["API"], c.UserToken)
	must.AwaitText(t, metricsOf(leader), "prorata_operator_leader 1")
	follower := c.StartOperator("--quotas", c.file, "--leader-elect")
	serving, batch := c.at(follower.Endpoint, "serving"), c.at(follower.Endpoint, "batch")
	for i := range 4 {
		batch.Submit(asBatch(operatorrig.Sleeper(fmt.Sprint("borrower/", i), 1, 100)))
	}
	c.AwaitCensus("borrower=4")

	// The leader dies when it has held its victim, and has yet to stop it.
	killed := interceptOnce(interceptor, func(pass func()) {
		pass()
		_ = leader.Stop(syscall.SIGKILL)
	})
	serving.Submit(operatorrig.Sleeper("owner", 1, 100))
	<-killed
	must.Equal(t, "the allocations when the leader has died", c.Census(), "borrower=4")
	c.AwaitCensus("borrower=3 owner=1")
	serving.StopJobs("owner")
	c.AwaitCensus("borrower=4")
	placed := 0
	for i := range 4 {
		stubs, _, err := batch.API.Jobs().Allocations(fmt.Sprint("borrower/", i), false, nil)
		must.NoError(t, err)
		placed += len(stubs)
	}
	must.Equal(t, "the borrowers' allocations, with the one that was evicted", placed, 5)
}
