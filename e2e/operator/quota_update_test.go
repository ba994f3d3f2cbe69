package operator

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
)

// rolling returns a service on the H100s that is updated one allocation at a time.
func rolling(count int, shares uint64) *nomad.Job {
	job := on("a0|a1", operatorrig.Sleeper("service", count, shares))
	job.TaskGroups[0].Update = &nomad.UpdateStrategy{MaxParallel: new(1), MinHealthyTime: new(time.Millisecond)}
	return job
}

// awaitSizes waits until the live allocations of [rolling] have these shares.
func (c teams) awaitSizes(want string) {
	c.T.Helper()
	must.AwaitText(c.T, func() string {
		return "<" + operatorrig.Joined(c.Live("service"), func(a *nomad.AllocationListStub) string {
			return fmt.Sprint(len(firstBlock(a).DeviceIDs))
		}) + ">"
	}, "<"+want+">")
}

func testChangesAtALimit(t *testing.T, c teams) {
	_, serving, _, _ := c.start("namespace: serving, limit: 1")
	hungry := operatorrig.Sleeper("hungry", 1, 10)
	nomadrig.TaskOf(hungry).Resources.MemoryMB = new(1 << 20)
	must.Contain(t, serving.Submit(hungry), "would make room for it: needs 1048576 MiB of host memory")

	serving.Submit(rolling(4, 50))
	c.AwaitCensus("service=2")
	smaller := rolling(4, 40)
	smaller.TaskGroups[0].Update.AutoRevert = new(true)
	must.Contain(t, serving.Submit(smaller), "auto_revert is off")
	c.awaitSizes("40 40")
	before := idsOf(c.Live("service"))
	must.Contain(t, serving.Submit(rolling(2, 100)), "its running allocations stay as they are",
		"its update needs 2 GPUs in all")
	held := *c.job("serving", "service").Version
	c.Settle()
	must.AwaitText(t, explanation(serving, "service"), "2 allocation(s)", "revert the job")
	serving.Submit(rolling(2, 40))
	reverted, _, err := serving.API.Jobs().Revert("service", held, nil, nil, "", "")
	must.NoError(t, err)
	must.Contain(t, reverted.Warnings, "its running allocations stay as they are")
	c.Settle()
	must.Equal(t, "the allocations during a held update", idsOf(c.Live("service")), before)
	c.write("namespace: serving, limit: 2")
	c.awaitSizes("100 100")

	agent := operatorrig.Sleeper("agent", 1, 10)
	agent.Type, agent.Update = new(nomad.JobTypeSystem), &nomad.UpdateStrategy{MaxParallel: new(1)}
	group := agent.TaskGroups[0]
	group.Update, group.Migrate, group.ReschedulePolicy = nil, nil, nil
	must.Contain(t, serving.Submit(agent), "the job is held")
	serving.StopJobs("service")
	c.AwaitCensus("agent=3")
	nomadrig.TaskOf(agent).Resources.Devices[0].Count = new(uint64(70))
	serving.Refuses(agent, http.StatusBadRequest, "would be stopped on every node", "needs 2.1 GPUs in all")
}

func testUpdateReclaims(t *testing.T, c teams) {
	_, serving, _, batch := c.start("namespace: serving, guaranteed: 1, limit: 1")
	serving.Submit(on("a1", rolling(1, 40)))
	batch.Submit(on("a1", operatorrig.Sleeper("borrower", 1, 60)))
	c.AwaitCensus("borrower=1 service=1")
	serving.Submit(on("a1", rolling(1, 100)))
	c.awaitSizes("100")
	c.AwaitCensus("service=1")
	must.AwaitText(t, explanation(batch, "borrower"), "their owner has reclaimed them")
}

func testGroupsInTurn(t *testing.T, c teams) {
	_, _, research, _ := c.start("namespace: research, limit: 1")
	job := asBatch(operatorrig.Sleeper("stages", 1, 100))
	nomadrig.TaskOf(job).SetConfig("args", []string{"-c", "true"})
	second := *job.TaskGroups[0]
	second.Name = new("second")
	job.AddTaskGroup(&second)
	for range 2 { // an unchanged job does not run again
		research.Submit(job)
		c.Settle()
		must.AwaitText(t, func() string { return *c.job("research", "stages").Status }, "dead")
		stubs, _, err := research.API.Jobs().Allocations("stages", false, nil)
		must.NoError(t, err)
		must.Equal(t, "the allocations",
			operatorrig.Joined(stubs, func(a *nomad.AllocationListStub) string { return a.ClientStatus }),
			"complete complete")
	}
}
