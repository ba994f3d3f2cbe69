package workload

import (
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const service, batch = nomad.JobTypeService, nomad.JobTypeBatch

func h100s() []*cluster.Node { return []*cluster.Node{newNode("n0", "H100", "H100", "H100", "H100")} }

func mixed() []*cluster.Node {
	return []*cluster.Node{newNode("n0", "H100"), newNode("n1", "A10", "A10")}
}

func inTeam(name string) func(*nomad.Job) { return func(job *nomad.Job) { job.Namespace = &name } }

func TestAGroupIsHeldBeforeItsVictimStopsAndCappedAfterwards(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a, limit: 2")
	job := f.add("web", service, 3, 100)
	f.run(job, "g", "n0-0", "n0-1")
	victim := f.run(job, "g", "n0-2")
	victim.Created, victim.Started = now, now
	if stopped := f.round(); !slices.Equal(stopped, []string{victim.ID}) {
		t.Fatalf("stopped %v, want the newest allocation", stopped)
	}
	// A cap of 2 would now have Nomad replace the survivors, since it still counts three.
	victim.Migrating = true
	f.expect(job, "g=3x100 cap 0")
	f.end(victim, nomad.AllocDesiredStatusStop)
	f.expect(job, "g=3x100 cap 2")
	f.expectCause(job, "a is at its limit of 2 GPUs")
	f.quotas = nil
	f.expect(job, "g=3x100")
}

func TestAHoldThatNoEvictionFollowsIsLifted(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a")
	job := f.add("web", service, 1, 100)
	f.run(job, "g", "n0-0")
	job.SetCap(job.Group("g"), jobspec.Cap{})
	f.expect(job, "g=1x100")
}

func TestAJobThatFinishesWhileHeldIsNotRunAgain(t *testing.T) {
	for desired, want := range map[string][]string{nomad.AllocDesiredStatusRun: {"train"},
		nomad.AllocDesiredStatusStop: nil} {
		f := newFixture(t, h100s(), "namespace: a")
		job := f.add("train", batch, 1, 100)
		allocation := f.run(job, "g", "n0-0")
		job.SetCap(job.Group("g"), jobspec.Cap{})
		f.register(job)
		f.end(allocation, desired)
		if stopped := f.round(); !slices.Equal(stopped, want) {
			t.Errorf("with the desired status %q, stopped %q", desired, stopped)
		}
	}
}

func TestABatchJobWithFinishedAllocationsIsLeftAlone(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a, limit: 1")
	job := f.add("array", batch, 9, 100)
	f.expect(job, "g=9x100 cap 1")
	f.end(f.run(job, "g", "n0-0"), nomad.AllocDesiredStatusRun)
	f.run(job, "g", "n0-0")
	f.quotas.Quotas = nil
	f.expect(job, "g=9x100 cap 1")
	f.expectCause(job, "it runs 1 at a time")
}

func TestAnAllocationThatNomadIsNotTryingToPlaceIsNotDemand(t *testing.T) {
	f := newFixture(t, []*cluster.Node{newNode("n0", "H100")}, "namespace: a, guaranteed: 1")
	f.run(f.add("borrower", service, 1, 100, inTeam("b")), "g", "n0-0")
	delayed := f.add("delayed", service, 1, 100)
	f.blocked[delayed.Key()] = false
	if stopped := f.round(); stopped != nil {
		t.Errorf("stopped %v", stopped)
	}
	f.blocked[delayed.Key()] = true
	if stopped := f.round(); len(stopped) != 1 {
		t.Errorf("stopped %v, want the borrower", stopped)
	}
}

func TestABatchJobsOtherGroupsWaitWithIt(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a, limit: 0")
	job := f.add("pipeline", batch, 1, 100, func(job *nomad.Job) { job.AddTaskGroup(nomad.NewTaskGroup("cpu", 1)) })
	f.expect(job, "g=1x100 cap 0, cpu=1")
	if len(job.Constraints) != 1 {
		t.Errorf("the job's constraints are %v", job.Constraints)
	}
	f.quotas.Quotas = nil
	f.expect(job, "g=1x100, cpu=1")
	if len(job.Constraints) != 0 {
		t.Errorf("the job's constraints are %v", job.Constraints)
	}
}

func TestASizedGroupMovesOrSplits(t *testing.T) {
	t.Run("whole, if nothing of it runs", func(t *testing.T) {
		f := newFixture(t, mixed())
		f.run(f.add("blocker", service, 1, 100), "g", "n0-0")
		job := f.add("web", service, 2, 1)
		f.size(job, 10)
		f.expect(job, "g=2x52")
	})
	t.Run("into a subgroup, which goes when it is empty", func(t *testing.T) {
		f := newFixture(t, mixed())
		job := f.add("web", service, 7, 1)
		f.size(job, 12)
		f.run(job, "g", slices.Repeat([]string{"n0-0"}, 6)...)
		f.expect(job, "g=6x16, g-a10=1x62")
		moved := f.run(job, "g-a10", "n1-0")
		f.expect(job, "g=6x16, g-a10=1x62")

		f.end(moved, nomad.AllocDesiredStatusStop)
		f.nodes = []*cluster.Node{f.nodes[0], newNode("n2", "H100")}
		f.expect(job, "g=7x16")
	})
	t.Run("not if copies of the group would behave differently", func(t *testing.T) {
		f := newFixture(t, mixed())
		job := f.add("web", service, 7, 1, func(job *nomad.Job) { job.TaskGroups[0].Scaling = &nomad.ScalingPolicy{} })
		f.size(job, 12)
		f.run(job, "g", slices.Repeat([]string{"n0-0"}, 6)...)
		f.expect(job, "g=7x16")
		f.expectCause(job, "the group cannot run on two models at once")
	})
	t.Run("not if a batch job's last index is running", func(t *testing.T) {
		f := newFixture(t, mixed())
		job := f.add("array", batch, 7, 1)
		f.size(job, 12)
		f.run(job, "g", slices.Repeat([]string{"n0-0"}, 6)...).Index = 6
		f.expect(job, "g=7x16")
	})
	t.Run("to the model that its guarantee reclaims", func(t *testing.T) {
		f := newFixture(t, mixed(), "namespace: a, guaranteed: 1", "namespace: b, guaranteed: 1")
		f.run(f.add("owner", service, 1, 100, inTeam("b")), "g", "n0-0")
		victim := f.run(f.add("borrower", service, 2, 100, inTeam("c")), "g", "n1-0", "n1-1")
		victim.Created, victim.Started = now, now
		job := f.add("web", service, 1, 1)
		f.size(job, 10)
		f.round()
		f.end(victim, nomad.AllocDesiredStatusStop)
		f.expect(job, "g=1x52")
	})
}

func TestASystemJobGetsASubgroupForEachModelAndRunsOncePerNode(t *testing.T) {
	f := newFixture(t, append(mixed(), newNode("n2", "H100", "A10")))
	job := f.add("agent", nomad.JobTypeSystem, 1, 1)
	f.size(job, 2)
	f.expect(job, "g=1x3, g-a10=1x11")
	f.expect(job, "g=1x3, g-a10=1x11")
	if got := job.Ask(job.Group("g-a10")).Constraints; len(got) != 1 || got[0].RTarget != "n2" {
		t.Errorf("the subgroup's constraints are %v, want one that excludes n2", got)
	}
}

func TestASystemJobIsHeldWholeOverALimit(t *testing.T) {
	f := newFixture(t, mixed(), "namespace: a, limit: 0.5")
	job := f.add("agent", nomad.JobTypeSystem, 1, 30)
	allocations := []*cluster.Allocation{f.run(job, "g", "n0-0"), f.run(job, "g", "n1-0")}
	f.expect(job, "g=1x30 cap 0")
	for _, allocation := range allocations {
		f.end(allocation, nomad.AllocDesiredStatusStop)
	}
	f.expect(job, "g=1x30 cap 0")
	f.expectCause(job, "it needs 0.6 GPUs at once")
	f.quotas.Quotas = nil
	f.expect(job, "g=1x30")
}

func TestAChildIsHeldByScaling(t *testing.T) {
	isChild := func(job *nomad.Job) {
		job.ParentID, job.Dispatched, job.ParameterizedJob = new("parent"), true, &nomad.ParameterizedJobConfig{}
	}
	t.Run("with its keeper", func(t *testing.T) {
		f := newFixture(t, h100s(), "namespace: a, limit: 1")
		child := f.add("parent/dispatch-1-0a1b2c3d", batch, 2, 100, isChild)
		child.AddKeeper()
		f.expect(child, "g=0x100, prorata-hold=1")
		f.expectCause(child, "it needs 2 GPUs at once")
		f.quotas.Quotas = nil
		f.expect(child, "g=2x100, prorata-hold=0")
	})
	t.Run("without one, by its parent's count", func(t *testing.T) {
		f := newFixture(t, h100s(), "namespace: a, limit: 1")
		parent := f.add("parent", batch, 2, 100, func(job *nomad.Job) { job.Periodic = &nomad.PeriodicConfig{} })
		child := f.add("parent/dispatch-1-0a1b2c3d", batch, 2, 100, isChild)
		f.expect(child, "g=0x100")
		f.expect(parent, "g=2x100, prorata-hold=0")

		child.Status, child.SubmitTime = new("dead"), new(now.Add(-time.Hour).UnixNano())
		f.round()
		if !child.Submitted().Equal(now) {
			t.Error("the dead child was not renewed, so Nomad would garbage-collect it")
		}
		f.quotas.Quotas = nil
		f.expect(child, "g=2x100")
	})
}

func TestAJobThatIsLargerThanAnyNodeIsNoDemand(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a, guaranteed: 4")
	hungry := f.add("hungry", service, 1, 10, func(job *nomad.Job) {
		job.TaskGroups[0].Tasks[0].Resources.MemoryMB = new(2 << 20)
	})
	wide := f.add("wide", service, 1, 150)
	f.expectCause(hungry, "host memory, which is more than any node")
	f.expectCause(wide, "needs 150 shares; the largest available device has 100 shares")
	round := f.queue.Run(f.input())
	for _, item := range round.Items {
		if got := round.Reason(item); got != "no available node is large enough and meets its constraints" {
			t.Errorf("%s waits because %s", item.ID.ID, got)
		}
	}
	if pending := round.Demand[0].Pending; pending != 0 {
		t.Errorf("%s GPUs are pending", pending)
	}
}

func TestTheCauseIsNotTheLimitAloneIfALargerGPUWouldDo(t *testing.T) {
	f := newFixture(t, mixed(), "namespace: a, limit: 0.3")
	f.run(f.add("blocker", service, 1, 100, inTeam("b")), "g", "n0-0")
	job := f.add("web", service, 1, 1)
	f.size(job, 10)
	f.expectCause(job, "only GPU models on which it would take a past its limit of 0.3 GPUs have room")
}
