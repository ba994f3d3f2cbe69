package e2e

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

	"github.com/prorata-gpu/prorata/internal/testbed"
	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/planner"
)

func (f *fleet) awaitComplete(job string) *nomad.Allocation {
	f.t.Helper()
	return (&cluster{host: host{t: f.t}, nomad: f.admin}).awaitStatus(job, nomad.AllocClientStatusComplete)
}

func testStockCommandLine(t *testing.T, f *fleet) {
	o := f.startOperator()
	example := operatorExamples + "by-size.nomad.hcl"
	contains(t, run(t, o.cli("job", "plan", "-verbose", example)).stdout, "All tasks successfully allocated", `Count: "21"`, `RTarget: "prorata,`)
	succeed(t, o.cli("job", "run", example))
	block := f.awaitComplete("by-size").AllocatedResources.Tasks["main"].Devices[0]
	equal(t, "the shares in 16 GiB", len(block.DeviceIDs), 21)
	contains(t, succeed(t, o.cli("alloc", "logs", "-job", "by-size")), "on ")

	// Nomad runs a finished batch job again if anything in it changes, though the cluster has.
	o.submit(on("a0", sleeper("neighbour", 1, 79)))
	id := f.awaitRunning("neighbour", 1)[0].ID
	succeed(t, o.cli("job", "run", example))
	equal(t, "the version after a second run", f.versionOf("by-size"), 0)

	equal(t, "alloc exec", succeed(t, o.cli("alloc", "exec", "-i=false", "-t=false", id, "/bin/echo", "through")), "through\n")
	o.submit(testbed.Job("ticker", "raw_exec", []string{"/bin/sh", "-c", "while sleep 0.1; do echo tick; done"}))
	follow := o.cli("alloc", "logs", "-f", "-stdout", f.awaitRunning("ticker", 1)[0].ID)
	output, err := follow.StdoutPipe()
	check(t, errors.Join(err, follow.Start()))
	line, _ := bufio.NewReader(output).ReadString('\n')
	check(t, follow.Process.Kill())
	_ = follow.Wait()
	equal(t, "a line of a log that never ends", line, "tick\n")

	ticker, _, err := f.admin.Jobs().Info("ticker", nil)
	check(t, err)
	equal(t, "what a job with no shares has gained", len(ticker.TaskGroups[0].Affinities)+len(ticker.Constraints), 0)
	metrics, err := get(http.DefaultClient, o.urls["metrics"]+"/metrics")
	check(t, err)
	contains(t, metrics, `prorata_operator_admissions_total{outcome="accepted"} 4`, "prorata_operator_nodes 7")

	off := f.startOperator("--admission=false")
	off.submit(sleeper("unsteered", 1, 10))
	unsteered, _, err := f.admin.Jobs().Info("unsteered", nil)
	check(t, err)
	equal(t, "hints with admission off", len(unsteered.TaskGroups[0].Affinities), 0)
}

// Left to Nomad, halves land on cards at random, and leave none whole.
func testBurstIsPacked(t *testing.T, f *fleet) {
	o := f.startOperator("--node-selector", "prorata_tor!=a")
	var burst sync.WaitGroup
	for i := range 6 {
		burst.Go(func() {
			if _, _, err := o.api.Jobs().Register(sleeper(fmt.Sprint("half", i), 1, 50), nil); err != nil {
				t.Error(err)
			}
		})
	}
	burst.Wait()
	cards := map[string]bool{}
	for i := range 6 {
		a := f.awaitRunning(fmt.Sprint("half", i), 1)[0]
		if cards[cardOf(a)] = true; a.NodeName[0] == 'a' {
			t.Fatalf("a half is on %s, which is not selected", a.NodeName)
		}
	}
	equal(t, "the cards that six halves are on", len(cards), 3)
}

func testNothingIsReplaced(t *testing.T, f *fleet) {
	o := f.startOperator()
	f.direct().submit(sleeper("older", 1, 20))
	o.submit(sleeper("web", 2, 30, 30))
	older, web := idsOf(f.awaitRunning("older", 1)), idsOf(f.awaitRunning("web", 2))
	o.submit(sleeper("newer", 2, 35))
	f.awaitRunning("newer", 2)

	o.submit(sleeper("older", 1, 20), sleeper("web", 2, 30, 30))
	inspected, _, err := o.api.Jobs().Info("web", nil)
	check(t, err)
	o.submit(inspected)
	equal(t, "the versions of jobs that have not changed", f.versionOf("older")+f.versionOf("web"), 0)

	o.submit(sleeper("older", 2, 20), sleeper("web", 3, 30, 30))
	contains(t, idsOf(f.awaitRunning("older", 2)), older)
	contains(t, idsOf(f.awaitRunning("web", 3)), strings.Fields(web)...)
	succeed(t, o.cli("job", "scale", "-detach", "web", "4"))
	contains(t, idsOf(f.awaitRunning("web", 4)), strings.Fields(web)...)
}

func testCanaries(t *testing.T, f *fleet) {
	o := f.startOperator()
	release := func(script string, shares uint64) *nomad.Job {
		job := sleeper("model", 1, shares)
		taskOf(job).SetConfig("args", []string{"-c", script})
		job.TaskGroups[0].Update = &nomad.UpdateStrategy{
			Canary: new(1), AutoRevert: new(true), HealthCheck: new("task_states"), MinHealthyTime: new(time.Second),
		}
		return job
	}
	awaitDeployment := func(version uint64, status string) (deployment *nomad.Deployment) {
		t.Helper()
		eventually(t, func() (err error) {
			if deployment, _, err = f.admin.Jobs().LatestDeployment("model", nil); err == nil && (deployment == nil || deployment.JobVersion != version || deployment.Status != status) {
				err = fmt.Errorf("the deployment is %+v, want version %d %s", deployment, version, status)
			}
			return err
		})
		return deployment
	}
	o.submit(release("exec sleep 1000", 100))
	first := f.awaitRunning("model", 1)
	awaitDeployment(0, "successful")

	// The canary of a job that fills its card goes elsewhere.
	o.submit(release("exec sleep 1001", 100))
	contains(t, idsOf(f.awaitRunning("model", 2)), idsOf(first))

	// This one has other hints, and the user takes it back by hand.
	o.submit(release("exec sleep 1002", 60))
	f.settle()
	o.submit(release("exec sleep 1000", 100))
	equal(t, "what is left of two canaries", idsOf(f.awaitRunning("model", 1)), idsOf(first))
	awaitDeployment(3, "successful")

	o.submit(release("exec sleep 1003", 70))
	f.awaitRunning("model", 2)
	_, _, err := o.api.Deployments().Fail(awaitDeployment(4, "running").ID, nil)
	check(t, err)
	awaitDeployment(5, "successful")
	equal(t, "what runs after an auto-revert", idsOf(f.awaitRunning("model", 1)), idsOf(first))
}

func testDrainAndDispatch(t *testing.T, f *fleet) {
	o := f.startOperator()
	o.submit(sleeper("mover", 1, 40))
	hinted := f.awaitRunning("mover", 1)[0].NodeName
	pattern := testbed.Job("pattern", "raw_exec", []string{"/bin/sleep", "1000"})
	pattern.ParameterizedJob, pattern.Meta = &nomad.ParameterizedJobConfig{}, map[string]string{"prorata_tflops": "600"}
	o.submit(pattern)

	// None of this needs the operator any more.
	_ = o.Stop(syscall.SIGKILL)
	f.drain(hinted)
	eventually(t, func() error {
		if node := nodesOf(f.live("mover")); node == "" || strings.Contains(node, hinted) {
			return fmt.Errorf("the job is on %q", node)
		}
		return nil
	})
	o = f.startOperator()
	for range 2 {
		child, _, err := o.api.Jobs().Dispatch("pattern", nil, nil, "", nil)
		check(t, err)
		equal(t, "the shares in 600 of 989 TFLOPS", len(firstBlock(f.awaitRunning(child.DispatchedJobID, 1)[0]).DeviceIDs), 61)
	}
}

func testRefusals(t *testing.T, f *fleet) {
	o := f.startOperator()
	withMeta := func(key, value string, job *nomad.Job) *nomad.Job { return job.SetMeta(key, value) }
	elsewhere, pattern := gangOf("bad", 2, ""), gangOf("bad", 2, "")
	elsewhere.Region, pattern.ParameterizedJob = new("west"), &nomad.ParameterizedJobConfig{}
	for want, job := range map[string]*nomad.Job{
		"no device has 101 shares":         sleeper("bad", 1, 101),
		"has a count of 0":                 sleeper("bad", 1, 0),
		"no card has 200 GiB":              withMeta("prorata_memory", "200GiB", sleeper("bad", 1)),
		`"16GB" is ambiguous`:              withMeta("prorata_memory", "16GB", sleeper("bad", 1)),
		"both 25 shares and":               withMeta("prorata_memory", "1GiB", sleeper("bad", 1, 25)),
		`"urgent" is no QoS level`:         withMeta("prorata_qos", "urgent", sleeper("bad", 1, 25)),
		`"120" is not a percentage`:        withMeta("prorata_compute_limit", "120", sleeper("bad", 1, 25)),
		`"big" is no ToR affinity`:         gangOf("bad", 2, "big"),
		`this one serves only "global"`:    elsewhere,
		"parameterized or periodic job, s": pattern,
	} {
		o.refuses(job, http.StatusBadRequest, want)
	}
	o.refuses(withMeta("large", strings.Repeat("x", 8<<20), sleeper("bad", 1)), http.StatusRequestEntityTooLarge, "8 MiB")
	f.startOperator("--tor-meta-key", "none").refuses(gangOf("bad", 2, "normal-schema"), http.StatusBadRequest, "there is no topology")
	ordinary := sleeper("bad", 1, 25)
	ordinary.Region = new("west")
	o.refuses(ordinary, http.StatusInternalServerError, "No path to region")
	if _, _, err := f.admin.Jobs().Info("bad", nil); err == nil {
		t.Fatal("a refused job is in Nomad")
	}
	contains(t, o.submit(withMeta("prorata_memroy", "1GiB", sleeper("typo", 0, 25))), `"prorata_memroy" means nothing`)
	whole := sleeper("whole", 0, 1)
	taskOf(whole).Resources.Devices[0].Name, taskOf(whole).Meta = "nvidia/gpu", map[string]string{"prorata_memory": "1GiB"}
	contains(t, o.submit(whole), "the 1 GiB in its meta has no effect")
}

func testRights(t *testing.T, f *fleet) {
	o := f.startOperator()
	_, err := f.admin.Namespaces().Register(&nomad.Namespace{Name: "lab"}, nil) // after the operator has subscribed
	check(t, err)
	lab := o.as(f.token("lab", `namespace "lab" { policy = "write" }`))
	reader := o.as(f.token("reader", `namespace "default" { policy = "read" }`+"\n"+`node { policy = "read" }`))
	blind := o.as(f.token("blind", `namespace "default" { capabilities = ["submit-job"] }`))

	for _, stranger := range []door{o.as(""), o.as("11111111-2222-3333-4444-555555555555"), lab, reader} {
		for _, job := range []*nomad.Job{sleeper("mine", 1, 25), sleeper("mine", 1, 101), gangOf("mine", 2, ""), sleeper("mine", 1)} {
			stranger.refuses(job, http.StatusForbidden)
		}
	}
	blind.submit(sleeper("mine", 1, 25))
	before := idsOf(f.awaitRunning("mine", 1))
	blind.submit(sleeper("mine", 2, 25))
	contains(t, idsOf(f.awaitRunning("mine", 2)), before)

	secret := gangOf("secret", 7, "")
	secret.Namespace = new("lab")
	lab.submit(secret)
	o.submit(gangOf("open", 2, ""))
	lab.awaitWaiting("secret", "needs 7 nodes")
	equal(t, "the job that a stranger is behind", o.awaitWaiting("open", "a job before it").Behind, nil)
	equal(t, "the job that it is behind", o.as(f.server.Token).awaitWaiting("open", "").Behind.String(), "lab/secret")
	for name, c := range map[string]struct {
		door
		jobs string
		tors int
	}{"anonymous": {o.as(""), "", 0}, "user": {o.door, "open", 0}, "lab": {lab, "secret", 0}, "reader": {reader, "open", 3}} {
		queue := c.queue()
		equal(t, "the jobs that "+name+" sees", joined(queue.Entries, func(e planner.Entry) string { return e.ID }), c.jobs)
		equal(t, "the ToRs that "+name+" sees", len(queue.ToRs), c.tors)
	}
	fail(t, o.as("11111111-2222-3333-4444-555555555555").prorata("queue"), "403")
	fail(t, o.cli("job", "stop", "-namespace", "lab", "secret"))

	o.stop("mine")
	f.awaitRunning("secret", 7)
	stored := succeed(t, o.as(f.server.Token).cli("job", "inspect", "-namespace", "lab", "secret"))
	for _, token := range []string{f.operatorToken, f.userToken, lab.secret, reader.secret, blind.secret} {
		if strings.Contains(o.Log()+stored, token) {
			t.Fatal("a token is in the log or in a job")
		}
	}
}

func testWithNoOperator(t *testing.T, f *fleet) {
	user := f.direct().as(f.token("planner", `namespace "default" { policy = "write" }`+"\n"+`node { policy = "read" }`))
	f.direct().submit(on("a1", sleeper("plain", 1, 79)))
	card := firstBlock(f.awaitRunning("plain", 1)[0]).Name

	bySize := operatorExamples + "by-size.nomad.hcl"
	fail(t, f.direct().prorata("job", "run", bySize), "needs node:read")
	contains(t, succeed(t, user.prorata("job", "plan", bySize)), "Nothing has changed", "21", "a1:")
	contains(t, succeed(t, user.prorata("job", "run", bySize)), "default/by-size is registered", "a1")
	equal(t, "the card that 21 shares fill", f.awaitComplete("by-size").AllocatedResources.Tasks["main"].Devices[0].Name, card)

	// The default pool has five nodes.
	const script = `script=echo "$RANK"; exec sleep 1000`
	train := func(members string) outcome {
		return run(t, user.prorata("job", "run", "--var", "members="+members, "--var", script, operatorExamples+"train.nomad.hcl"))
	}
	held := train("6")
	equal(t, "the exit code for a gang that waits", held.code, 2)
	contains(t, held.stdout, "needs 6 nodes with room for a member, and finds 5")
	contains(t, succeed(t, user.prorata("queue")), "train", "waiting", "0/6")
	equal(t, "allocations of a held gang", f.everPlaced("train"), 0)
	summary := func(verb string) (s operator.Summary) {
		check(t, json.Unmarshal([]byte(succeed(t, user.prorata("job", verb, "--json", "--var", "members=2", "--var", script, operatorExamples+"train.nomad.hcl"))), &s))
		return s
	}
	planned := summary("plan")
	equal(t, "a plan", fmt.Sprint(planned.Key, planned.Planned, planned.Placed, *planned.Groups[0].Changes, planned.Groups[0].Shares, planned.Groups[0].Places),
		"default/train true true {2 0 0} [100] [{b0 [0]} {b1 [0]}]")
	equal(t, "the members", joined(summary("run").Allocations, func(a operator.AllocationSummary) string { return fmt.Sprint(a.Node, "=", *a.Rank) }), "b0=0 b1=1")
	f.awaitLines("train", "b0: 0", "b1: 1")
}

// A gang of one fits just where the operator thinks that the constraints hold.
func testConstraints(t *testing.T, f *fleet) {
	o := f.startOperator()
	verdicts := map[bool]int{}
	for _, c := range [][3]string{
		{"${meta.prorata_tor}", "=", "b"}, {"${meta.prorata_tor}", "=", "z"}, {"${meta.none}", "!=", "x"},
		{"${meta.none}", "is_set"}, {"${meta.none}", "is_not_set"}, {"${node.pool}", "not", "default"}, {"${node.unique.name}", ">", "c1"},
		{"${attr.cpu.totalcompute}", ">", "99999"}, {"${attr.cpu.totalcompute}", "<", "2"}, {"${attr.kernel.name}", "regexp", "^l"},
		{"${attr.nomad.version}", "version", ">= 1.7, < 99"}, {"${attr.nomad.version}", "semver", "< 1.7.0"},
		{"${node.datacenter}", "set_contains_any", "dc1, dc2"}, {"${node.datacenter}", "set_contains", "dc1,dc2"},
		{"${device.attr.memory}", ">=", "79 GiB"}, {"${device.attr.memory}", ">=", "80GiB"}, {"${device.attr.memory}", ">", "85 GB"},
		{"${device.attr.memory}", ">", "86 GB"}, {"${device.attr.memory}", ">", "100"}, {"${device.attr.tflops}", "<", "989.5"},
		{"${device.attr.index}", "=", "1"}, {"${device.attr.index}", "=", "2"}, {"${device.attr.mig}", "=", "false"},
		{"${device.attr.mig}", "!=", "false"}, {"${device.attr.none}", "!=", "1"}, {"${device.attr.model}", "regexp", "H100"},
		{"${device.attr.model}", "=", "H100"}, {"${device.attr.driver_version}", "version", ">= 535"}, {"${device.vendor}", "!=", "nvidia"},
	} {
		job := sleeper("probe", 1, 25)
		constraint := []*nomad.Constraint{nomad.NewConstraint(c[0], c[1], c[2])}
		if strings.HasPrefix(c[0], "${device") {
			taskOf(job).Resources.Devices[0].Constraints = constraint
		} else {
			job.Constraints = constraint
		}
		truth, _, err := f.admin.Jobs().Plan(job, false, nil)
		check(t, err)
		ours, _, err := o.api.Jobs().Plan(job.SetMeta("prorata_gang", "true"), false, nil)
		check(t, err)
		holds := len(truth.FailedTGAllocs) == 0
		if verdicts[holds]++; holds != (len(ours.FailedTGAllocs) == 0) || strings.Contains(ours.Warnings, "turned down") {
			t.Errorf("to Nomad, whether %q holds is %v, but the operator says: %s", c, holds, ours.Warnings)
		}
	}
	if verdicts[true] < 10 || verdicts[false] < 10 {
		t.Errorf("the constraints are one-sided: %v", verdicts)
	}
}
