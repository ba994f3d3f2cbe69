package operator

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/planner"
)

func awaitComplete(f *operatorrig.Fleet, job string) *nomad.Allocation {
	f.T.Helper()
	return (&nomadrig.Cluster{Host: rig.Host{T: f.T}, Nomad: f.Admin}).AwaitStatus(job, nomad.AllocClientStatusComplete)
}

func testStockCommandLine(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	example := operatorrig.Examples + "by-size.nomad.hcl"
	must.Contain(t, must.Run(t, o.CLI("job", "plan", "-verbose", example)).Stdout, "All tasks successfully allocated",
		`Count: "21"`, `RTarget: "prorata,`)
	must.Succeed(t, o.CLI("job", "run", example))
	block := awaitComplete(f, "by-size").AllocatedResources.Tasks["main"].Devices[0]
	must.Equal(t, "the shares in 16 GiB", len(block.DeviceIDs), 21)
	must.Contain(t, must.Succeed(t, o.CLI("alloc", "logs", "-job", "by-size")), "on ")

	// Nomad runs a finished batch job again if anything in it changes, though the cluster has.
	o.Submit(on("a0", operatorrig.Sleeper("neighbour", 1, 79)))
	id := f.AwaitRunning("neighbour", 1)[0].ID
	must.Succeed(t, o.CLI("job", "run", example))
	must.Equal(t, "the version after a second run", f.VersionOf("by-size"), 0)

	must.Equal(t, "alloc exec",
		must.Succeed(t, o.CLI("alloc", "exec", "-i=false", "-t=false", id, "/bin/echo", "through")), "through\n")
	o.Submit(testbed.Job("ticker", "raw_exec", []string{"/bin/sh", "-c", "while sleep 0.1; do echo tick; done"}))
	follow := o.CLI("alloc", "logs", "-f", "-stdout", f.AwaitRunning("ticker", 1)[0].ID)
	output, err := follow.StdoutPipe()
	must.NoError(t, errors.Join(err, follow.Start()))
	line, _ := bufio.NewReader(output).ReadString('\n')
	must.NoError(t, follow.Process.Kill())
	_ = follow.Wait()
	must.Equal(t, "a line of a log that never ends", line, "tick\n")

	ticker, _, err := f.Admin.Jobs().Info("ticker", nil)
	must.NoError(t, err)
	must.Equal(t, "what a job with no shares has gained",
		len(ticker.TaskGroups[0].Affinities)+len(ticker.Constraints), 0)
	metrics, err := operatorrig.Get(http.DefaultClient, o.URLs["metrics"]+"/metrics")
	must.NoError(t, err)
	must.Contain(t, metrics, `prorata_operator_admissions_total{outcome="accepted"} 4`, "prorata_operator_nodes 7")

	off := f.StartOperator("--admission=false")
	off.Submit(operatorrig.Sleeper("unsteered", 1, 10))
	unsteered, _, err := f.Admin.Jobs().Info("unsteered", nil)
	must.NoError(t, err)
	must.Equal(t, "hints with admission off", len(unsteered.TaskGroups[0].Affinities), 0)
}

// Left to Nomad, halves land on GPUs at random, and leave none whole.
func testBurstIsPacked(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator("--node-selector", "prorata_tor!=a")
	var burst sync.WaitGroup
	for i := range 6 {
		burst.Go(func() {
			if _, _, err := o.API.Jobs().Register(operatorrig.Sleeper(fmt.Sprint("half", i), 1, 50), nil); err != nil {
				t.Error(err)
			}
		})
	}
	burst.Wait()
	gpus := map[string]bool{}
	for i := range 6 {
		a := f.AwaitRunning(fmt.Sprint("half", i), 1)[0]
		gpus[gpuOf(a)] = true
		if a.NodeName[0] == 'a' {
			t.Fatalf("a half is on %s, which is not selected", a.NodeName)
		}
	}
	must.Equal(t, "the GPUs that six halves are on", len(gpus), 3)
}

func testNothingIsReplaced(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	f.Direct().Submit(operatorrig.Sleeper("older", 1, 20))
	o.Submit(operatorrig.Sleeper("web", 2, 30, 30))
	older, web := idsOf(f.AwaitRunning("older", 1)), idsOf(f.AwaitRunning("web", 2))
	o.Submit(operatorrig.Sleeper("newer", 2, 35))
	f.AwaitRunning("newer", 2)

	o.Submit(operatorrig.Sleeper("older", 1, 20), operatorrig.Sleeper("web", 2, 30, 30))
	inspected, _, err := o.API.Jobs().Info("web", nil)
	must.NoError(t, err)
	o.Submit(inspected)
	must.Equal(t, "the versions of jobs that have not changed", f.VersionOf("older")+f.VersionOf("web"), 0)

	o.Submit(operatorrig.Sleeper("older", 2, 20), operatorrig.Sleeper("web", 3, 30, 30))
	must.Contain(t, idsOf(f.AwaitRunning("older", 2)), older)
	must.Contain(t, idsOf(f.AwaitRunning("web", 3)), strings.Fields(web)...)
	must.Succeed(t, o.CLI("job", "scale", "-detach", "web", "4"))
	must.Contain(t, idsOf(f.AwaitRunning("web", 4)), strings.Fields(web)...)
}

func testCanaries(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	release := func(script string, shares uint64) *nomad.Job {
		job := operatorrig.Sleeper("model", 1, shares)
		nomadrig.TaskOf(job).SetConfig("args", []string{"-c", script})
		job.TaskGroups[0].Update = &nomad.UpdateStrategy{
			Canary: new(1), AutoRevert: new(true), HealthCheck: new("task_states"), MinHealthyTime: new(time.Second),
		}
		return job
	}
	awaitDeployment := func(version uint64, status string) (deployment *nomad.Deployment) {
		t.Helper()
		must.Eventually(t, func() (err error) {
			deployment, _, err = f.Admin.Jobs().LatestDeployment("model", nil)
			if err == nil && (deployment == nil || deployment.JobVersion != version || deployment.Status != status) {
				err = fmt.Errorf("the deployment is %+v, want version %d %s", deployment, version, status)
			}
			return err
		})
		return deployment
	}
	o.Submit(release("exec sleep 1000", 100))
	first := f.AwaitRunning("model", 1)
	awaitDeployment(0, "successful")

	// The canary of a job that fills its GPU goes elsewhere.
	o.Submit(release("exec sleep 1001", 100))
	must.Contain(t, idsOf(f.AwaitRunning("model", 2)), idsOf(first))

	// This one has other hints, and the user takes it back by hand.
	o.Submit(release("exec sleep 1002", 60))
	f.Settle()
	o.Submit(release("exec sleep 1000", 100))
	must.Equal(t, "what is left of two canaries", idsOf(f.AwaitRunning("model", 1)), idsOf(first))
	awaitDeployment(3, "successful")

	o.Submit(release("exec sleep 1003", 70))
	f.AwaitRunning("model", 2)
	_, _, err := o.API.Deployments().Fail(awaitDeployment(4, "running").ID, nil)
	must.NoError(t, err)
	awaitDeployment(5, "successful")
	must.Equal(t, "what runs after an auto-revert", idsOf(f.AwaitRunning("model", 1)), idsOf(first))
}

func testDrainAndDispatch(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	o.Submit(operatorrig.Sleeper("mover", 1, 40))
	hinted := f.AwaitRunning("mover", 1)[0].NodeName
	pattern := testbed.Job("pattern", "raw_exec", []string{"/bin/sleep", "1000"})
	pattern.ParameterizedJob, pattern.Meta = &nomad.ParameterizedJobConfig{}, map[string]string{"prorata_tflops": "600"}
	o.Submit(pattern)

	// None of this needs the operator any more.
	_ = o.Stop(syscall.SIGKILL)
	f.Drain(hinted)
	must.Eventually(t, func() error {
		if node := operatorrig.NodesOf(f.Live("mover")); node == "" || strings.Contains(node, hinted) {
			return fmt.Errorf("the job is on %q", node)
		}
		return nil
	})
	o = f.StartOperator()
	for range 2 {
		child, _, err := o.API.Jobs().Dispatch("pattern", nil, nil, "", nil)
		must.NoError(t, err)
		must.Equal(t, "the shares in 600 of 989 TFLOPS",
			len(firstBlock(f.AwaitRunning(child.DispatchedJobID, 1)[0]).DeviceIDs), 61)
	}
}

func testRefusals(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	withMeta := func(key, value string, job *nomad.Job) *nomad.Job { return job.SetMeta(key, value) }
	elsewhere, pattern := operatorrig.GangOf("bad", 2, ""), operatorrig.GangOf("bad", 2, "")
	elsewhere.Region, pattern.ParameterizedJob = new("west"), &nomad.ParameterizedJobConfig{}
	for want, job := range map[string]*nomad.Job{
		"no device has 101 shares":      operatorrig.Sleeper("bad", 1, 101),
		"has a count of 0":              operatorrig.Sleeper("bad", 1, 0),
		"no GPU has 200 GiB":            withMeta("prorata_memory", "200GiB", operatorrig.Sleeper("bad", 1)),
		`"16GB" is ambiguous`:           withMeta("prorata_memory", "16GB", operatorrig.Sleeper("bad", 1)),
		"both 25 shares in its":         withMeta("prorata_memory", "1GiB", operatorrig.Sleeper("bad", 1, 25)),
		`"urgent" is not a QoS level`:   withMeta("prorata_qos", "urgent", operatorrig.Sleeper("bad", 1, 25)),
		`"120" is not a percentage`:     withMeta("prorata_compute_limit", "120", operatorrig.Sleeper("bad", 1, 25)),
		`"big" is not a ToR affinity`:   operatorrig.GangOf("bad", 2, "big"),
		`serves only region "global"`:   elsewhere,
		"parameterized or periodic job": pattern,
	} {
		o.Refuses(job, http.StatusBadRequest, want)
	}
	o.Refuses(withMeta("large", strings.Repeat("x", 8<<20), operatorrig.Sleeper("bad", 1)),
		http.StatusRequestEntityTooLarge, "8 MiB")
	f.StartOperator("--tor-meta-key", "none").Refuses(operatorrig.GangOf("bad", 2, "normal-schema"),
		http.StatusBadRequest, "no network topology")
	ordinary := operatorrig.Sleeper("bad", 1, 25)
	ordinary.Region = new("west")
	o.Refuses(ordinary, http.StatusInternalServerError, "No path to region")
	if _, _, err := f.Admin.Jobs().Info("bad", nil); err == nil {
		t.Fatal("a refused job is in Nomad")
	}
	must.Contain(t, o.Submit(withMeta("prorata_memroy", "1GiB", operatorrig.Sleeper("typo", 0, 25))),
		`"prorata_memroy" is ignored`)
	whole := operatorrig.Sleeper("whole", 0, 1)
	nomadrig.TaskOf(whole).Resources.Devices[0].Name = "nvidia/gpu"
	nomadrig.TaskOf(whole).Meta = map[string]string{"prorata_memory": "1GiB"}
	must.Contain(t, o.Submit(whole), "the 1 GiB in its meta has no effect")
}

func testRights(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	_, err := f.Admin.Namespaces().Register(&nomad.Namespace{Name: "lab"}, nil) // after the operator has subscribed
	must.NoError(t, err)
	lab := o.As(f.NewToken("lab", `namespace "lab" { policy = "write" }`))
	reader := o.As(f.NewToken("reader", `namespace "default" { policy = "read" }`+"\n"+`node { policy = "read" }`))
	blind := o.As(f.NewToken("blind", `namespace "default" { capabilities = ["submit-job"] }`))

	for _, outsider := range []operatorrig.Endpoint{
		o.As(""), o.As("11111111-2222-3333-4444-555555555555"), lab, reader,
	} {
		for _, job := range []*nomad.Job{
			operatorrig.Sleeper("mine", 1, 25), operatorrig.Sleeper("mine", 1, 101), operatorrig.GangOf("mine", 2, ""),
			operatorrig.Sleeper("mine", 1),
		} {
			outsider.Refuses(job, http.StatusForbidden)
		}
	}
	blind.Submit(operatorrig.Sleeper("mine", 1, 25))
	before := idsOf(f.AwaitRunning("mine", 1))
	blind.Submit(operatorrig.Sleeper("mine", 2, 25))
	must.Contain(t, idsOf(f.AwaitRunning("mine", 2)), before)

	secret := operatorrig.GangOf("secret", 7, "")
	secret.Namespace = new("lab")
	lab.Submit(secret)
	o.Submit(operatorrig.GangOf("open", 2, ""))
	lab.AwaitWaiting("secret", "needs 7 nodes")
	must.Equal(t, "the job that another namespace's job is behind",
		o.AwaitWaiting("open", "a job ahead of it").Behind, nil)
	must.Equal(t, "the job that it is behind",
		o.As(f.Server.Token).AwaitWaiting("open", "").Behind.String(), "lab/secret")
	for name, c := range map[string]struct {
		operatorrig.Endpoint
		jobs string
		tors int
	}{
		"anonymous": {o.As(""), "", 0},
		"user":      {o.Endpoint, "open", 0},
		"lab":       {lab, "secret", 0},
		"reader":    {reader, "open", 3},
	} {
		queue := c.Queue()
		must.Equal(t, "the jobs that "+name+" sees",
			operatorrig.Joined(queue.Entries, func(e planner.Entry) string { return e.ID }), c.jobs)
		must.Equal(t, "the ToRs that "+name+" sees", len(queue.ToRs), c.tors)
	}
	must.Fail(t, o.As("11111111-2222-3333-4444-555555555555").Prorata("queue"), "403")
	must.Fail(t, o.CLI("job", "stop", "-namespace", "lab", "secret"))

	o.StopJobs("mine")
	f.AwaitRunning("secret", 7)
	stored := must.Succeed(t, o.As(f.Server.Token).CLI("job", "inspect", "-namespace", "lab", "secret"))
	for _, token := range []string{f.OperatorToken, f.UserToken, lab.Secret, reader.Secret, blind.Secret} {
		if strings.Contains(o.Log()+stored, token) {
			t.Fatal("a token is in the log or in a job")
		}
	}
}

func testWithNoOperator(t *testing.T, f *operatorrig.Fleet) {
	user := f.Direct().As(f.NewToken("planner",
		`namespace "default" { policy = "write" }`+"\n"+`node { policy = "read" }`))
	f.Direct().Submit(on("a1", operatorrig.Sleeper("plain", 1, 79)))
	gpu := firstBlock(f.AwaitRunning("plain", 1)[0]).Name

	bySize := operatorrig.Examples + "by-size.nomad.hcl"
	must.Fail(t, f.Direct().Prorata("job", "run", bySize), "needs node:read")
	must.Contain(t, must.Succeed(t, user.Prorata("job", "plan", bySize)), "Nothing has changed", "21", "a1:")
	must.Contain(t, must.Succeed(t, user.Prorata("job", "run", bySize)), "default/by-size is registered", "a1")
	must.Equal(t, "the GPU that 21 shares fill",
		awaitComplete(f, "by-size").AllocatedResources.Tasks["main"].Devices[0].Name, gpu)

	// The default pool has five nodes.
	const script = `script=echo "$RANK"; exec sleep 1000`
	train := func(members string) must.Result {
		return must.Run(t, user.Prorata("job", "run", "--var", "members="+members, "--var", script,
			operatorrig.Examples+"train.nomad.hcl"))
	}
	held := train("6")
	must.Equal(t, "the exit code for a gang that waits", held.Code, 2)
	must.Contain(t, held.Stdout, "needs 6 nodes with capacity for a member, but found 5")
	must.Contain(t, must.Succeed(t, user.Prorata("queue")), "train", "waiting", "0/6")
	must.Equal(t, "allocations of a held gang", f.EverPlaced("train"), 0)
	summary := func(verb string) (s operator.Summary) {
		must.NoError(t, json.Unmarshal([]byte(must.Succeed(t, user.Prorata("job", verb, "--json", "--var", "members=2",
			"--var", script, operatorrig.Examples+"train.nomad.hcl"))), &s))
		return s
	}
	planned := summary("plan")
	must.Equal(t, "a plan", fmt.Sprint(planned.Key, planned.Planned, planned.Placed, *planned.Groups[0].Changes,
		planned.Groups[0].Shares, planned.Groups[0].Places),
		"default/train true true {2 0 0} [100] [{b0 [0]} {b1 [0]}]")
	must.Equal(t, "the members", operatorrig.Joined(summary("run").Allocations,
		func(a operator.AllocationSummary) string { return fmt.Sprint(a.Node, "=", *a.Rank) }), "b0=0 b1=1")
	f.AwaitLines("train", "b0: 0", "b1: 1")
}

// A gang of one fits just where the operator thinks that the constraints hold.
func testConstraints(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	verdicts := map[bool]int{}
	for _, c := range [][3]string{
		{"${meta.prorata_tor}", "=", "b"}, {"${meta.prorata_tor}", "=", "z"}, {"${meta.none}", "!=", "x"},
		{"${meta.none}", "is_set"}, {"${meta.none}", "is_not_set"}, {"${node.pool}", "not", "default"},
		{"${node.unique.name}", ">", "c1"},
		{"${attr.cpu.totalcompute}", ">", "99999"}, {"${attr.cpu.totalcompute}", "<", "2"},
		{"${attr.kernel.name}", "regexp", "^l"},
		{"${attr.nomad.version}", "version", ">= 1.7, < 99"}, {"${attr.nomad.version}", "semver", "< 1.7.0"},
		{"${node.datacenter}", "set_contains_any", "dc1, dc2"}, {"${node.datacenter}", "set_contains", "dc1,dc2"},
		{"${device.attr.memory}", ">=", "79 GiB"}, {"${device.attr.memory}", ">=", "80GiB"},
		{"${device.attr.memory}", ">", "85 GB"},
		{"${device.attr.memory}", ">", "86 GB"}, {"${device.attr.memory}", ">", "100"},
		{"${device.attr.tflops}", "<", "989.5"},
		{"${device.attr.index}", "=", "1"}, {"${device.attr.index}", "=", "2"}, {"${device.attr.mig}", "=", "false"},
		{"${device.attr.mig}", "!=", "false"}, {"${device.attr.none}", "!=", "1"},
		{"${device.attr.model}", "regexp", "H100"},
		{"${device.attr.model}", "=", "H100"}, {"${device.attr.driver_version}", "version", ">= 535"},
		{"${device.vendor}", "!=", "nvidia"},
	} {
		job := operatorrig.Sleeper("probe", 1, 25)
		constraint := []*nomad.Constraint{nomad.NewConstraint(c[0], c[1], c[2])}
		if strings.HasPrefix(c[0], "${device") {
			nomadrig.TaskOf(job).Resources.Devices[0].Constraints = constraint
		} else {
			job.Constraints = constraint
		}
		truth, _, err := f.Admin.Jobs().Plan(job, false, nil)
		must.NoError(t, err)
		ours, _, err := o.API.Jobs().Plan(job.SetMeta("prorata_gang", "true"), false, nil)
		must.NoError(t, err)
		holds := len(truth.FailedTGAllocs) == 0
		verdicts[holds]++
		if holds != (len(ours.FailedTGAllocs) == 0) || strings.Contains(ours.Warnings, "Nomad rejected") {
			t.Errorf("to Nomad, whether %q holds is %v, but the operator says: %s", c, holds, ours.Warnings)
		}
	}
	if verdicts[true] < 10 || verdicts[false] < 10 {
		t.Errorf("the constraints are one-sided: %v", verdicts)
	}
}
