package operator

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func withArgs(cmd *exec.Cmd, args ...string) *exec.Cmd {
	cmd.Args = append(cmd.Args, args...)
	return cmd
}

func sized(name string, count int, memory string) *nomad.Job {
	return operatorrig.Sleeper(name, count).SetMeta("prorata_memory", memory)
}

// awaitShares waits until a job's allocations are these, each as its node and its number of shares.
func (c teams) awaitShares(job string, want ...string) {
	c.T.Helper()
	must.AwaitText(c.T, func() string {
		return operatorrig.Joined(c.AwaitRunning(job, len(want)), func(a *nomad.AllocationListStub) string {
			return fmt.Sprint(a.NodeName, ":", len(firstBlock(a).DeviceIDs), " shares")
		})
	}, strings.Join(want, " shares ")+" shares")
}

func testSizesOnAnyModel(t *testing.T, c teams) {
	o := c.StartOperator()
	// 20 GiB is 26 shares of an H100, so three fit, and 92 of an A10.
	wide := on("a1|a2", sized("wide", 4, "20GiB"))
	o.Submit(wide)
	c.awaitShares("wide", "a1:26", "a1:26", "a1:26", "a2:92")
	before, version := idsOf(c.Live("wide")), c.VersionOf("wide")
	o.Submit(wide)
	c.Settle()
	must.Equal(t, "the version after the same job is submitted", c.VersionOf("wide"), version)
	must.Equal(t, "its allocations", idsOf(c.Live("wide")), before)
	// Nomad already has 3 as the group's own count.
	_, _, err := o.API.Jobs().Scale("wide", "group", new(3), "", false, nil, nil)
	must.NoError(t, err)
	c.AwaitCensus("wide=3")
	_, _, err = c.Direct().API.Jobs().Scale("wide", "group", new(1), "", false, nil, nil)
	must.NoError(t, err)
	c.AwaitCensus("wide=1")
	c.Clear()

	array := on("a1|a2", asBatch(sized("array", 4, "20GiB")))
	nomadrig.TaskOf(array).SetConfig("args", []string{"-c", "echo $NOMAD_ALLOC_INDEX >../alloc/index; exec sleep 1000"})
	o.Submit(array)
	must.Eventually(t, func() error {
		var indexes []string
		for _, a := range c.AwaitRunning("array", 4) {
			indexes = append(indexes, strings.TrimSpace(must.Run(t,
				o.As(c.Server.Token).CLI("alloc", "fs", a.ID, "alloc/index")).Stdout))
		}
		slices.Sort(indexes)
		if !slices.Equal(indexes, []string{"0", "1", "2", "3"}) {
			return fmt.Errorf("the indexes are %q", indexes)
		}
		return nil
	})
	c.Clear()

	member := on("a1|a2", sized("member", 1, "8GiB").SetMeta("prorata_gang", "true"))
	o.Submit(on("a1|a2", sized("moved", 1, "8GiB")), member)
	c.awaitShares("moved", "a1:11")
	c.awaitShares("member", "a1:11")
	c.Drain("a1")
	c.awaitShares("moved", "a2:37")
	c.awaitShares("member", "a2:37")
}

func testSizesEverywhere(t *testing.T, c teams) {
	o := c.StartOperator()
	agent := sized("agent", 1, "2GiB")
	agent.Type, agent.TaskGroups[0].Migrate, agent.TaskGroups[0].ReschedulePolicy = new(nomad.JobTypeSystem), nil, nil
	o.Submit(agent)
	c.awaitShares("agent", "a0:3", "a1:3", "a2:10")
	version := c.VersionOf("agent")
	o.Submit(agent)
	must.Equal(t, "the version after the same job is submitted", c.VersionOf("agent"), version)
	c.Clear()

	parent := on("a1|a2", asBatch(sized("encode", 1, "8GiB")))
	parent.ParameterizedJob = &nomad.ParameterizedJobConfig{MetaOptional: []string{"prorata_memory"}}
	o.Submit(parent, on("a1", operatorrig.Sleeper("blocker", 1, 100)))
	c.AwaitCensus("blocker=1")
	response, _, err := o.API.Jobs().Dispatch("encode", nil, nil, "", nil)
	must.NoError(t, err)
	c.awaitShares(response.DispatchedJobID, "a2:37")
	must.Fail(t, o.CLI("job", "dispatch", "-meta", "prorata_memory=30GiB", "encode"),
		`the dispatch requests 30 GiB, but task "main" is sized for 8 GiB`)
}

func testMistakes(t *testing.T, c teams) {
	o := c.StartOperator()
	warnings := func(block *nomad.RequestedDevice) string {
		job := operatorrig.Sleeper("mistake", 1)
		nomadrig.TaskOf(job).Resources.Devices = []*nomad.RequestedDevice{block}
		plan, _, err := o.API.Jobs().Plan(job, false, nil)
		must.NoError(t, err)
		return plan.Warnings
	}
	must.Contain(t, warnings(testbed.Shares(30)), "23.73 GiB on NVIDIA H100", "on NVIDIA A10", "prorata_memory")
	must.Contain(t, warnings(&nomad.RequestedDevice{Name: "nvidia/gpu"}),
		`use "nvidia/share", where count = 100 is a whole GPU`)
	byModel := testbed.Shares(30)
	byModel.Constraints = []*nomad.Constraint{nomad.NewConstraint("${device.model}", "=", "NVIDIA A10")}
	must.Contain(t, warnings(byModel), "use ${device.attr.model}", `"NVIDIA A10"`)
	must.Fail(t, o.CLI("job", "validate", jobFile(t, "large", "",
		"resources {\n device \"nvidia/share\" { count = 150 }\n}")),
		"no device has 150 shares")
	must.Succeed(t, o.CLI("job", "validate", jobFile(t, "fine", "", `meta { prorata_memory = "8GiB" }`)))

	must.Succeed(t, o.CLI("job", "validate", autoscalerExamples+"replicas.nomad.hcl"))

	o.Submit(on("a2", operatorrig.Sleeper("blocker", 1, 70)))
	c.AwaitCensus("blocker=1")
	o.Submit(on("a2", sized("gap", 1, "12GiB")))
	hungry := on("a2", operatorrig.Sleeper("hungry", 1, 10))
	nomadrig.TaskOf(hungry).Resources.MemoryMB = new(1 << 20)
	c.Direct().Submit(hungry, on("nowhere", operatorrig.Sleeper("lost", 1, 10)),
		on("nowhere", operatorrig.Sleeper("plain", 1)))
	must.AwaitText(t, explanation(o.As(c.Server.Token), "gap"), "needs 12 GiB; the largest gap is 6.59 GiB, on a2")
	if text := explanation(o.Endpoint, "gap")(); !strings.Contains(text, "the largest gap") ||
		strings.Contains(text, "a2") {
		t.Errorf("a token without node:read gets:\n%s", text)
	}
	must.AwaitText(t, explanation(o.Endpoint, "hungry"), "needs 1048576 MiB of host memory")
	must.AwaitText(t, explanation(o.Endpoint, "lost"), "no node meets the constraint", "nowhere")
	must.AwaitText(t, explanation(o.Endpoint, "plain"), "Nomad cannot place it", "nowhere")
}

func testTogetherAndApart(t *testing.T, c teams) {
	o := c.StartOperator()
	o.Submit(on("a0", operatorrig.Sleeper("neighbour", 1, 60)))
	c.AwaitCensus("neighbour=1")
	pipeline := on("a0", operatorrig.Sleeper("pipeline", 1, 30))
	for name, sidecar := range map[string]bool{"fetch": false, "proxy": true} {
		task := nomadrig.TaskOf(operatorrig.Sleeper("", 1, 20))
		task.Name, task.Lifecycle = name, &nomad.TaskLifecycle{Hook: nomad.TaskLifecycleHookPrestart, Sidecar: sidecar}
		if !sidecar {
			task.SetConfig("args", []string{"-c", "true"})
		}
		pipeline.TaskGroups[0].AddTask(task)
	}
	o.Submit(pipeline)
	gpus := map[string]bool{}
	for _, task := range c.AwaitRunning("pipeline", 1)[0].AllocatedResources.Tasks {
		gpus[task.Devices[0].Name] = true
	}
	must.Equal(t, "the GPUs of one allocation's tasks", len(gpus), 1)
	c.Clear()

	// Nomad chooses between equal GPUs at random, so one pair could be apart by chance.
	for i := range 3 {
		o.Submit(on("a0", operatorrig.Sleeper(fmt.Sprint("pair", i), 2, 10)))
		pair := c.AwaitRunning(fmt.Sprint("pair", i), 2)
		if gpuOf(pair[0]) == gpuOf(pair[1]) {
			t.Errorf("both replicas are on %s", gpuOf(pair[0]))
		}
	}
	o.Submit(on("a0|a1", operatorrig.Sleeper("spread", 2, 10)))
	must.Equal(t, "the nodes of two replicas", operatorrig.NodesOf(c.AwaitRunning("spread", 2)), "a0 a1")
}
