package workload

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// withSecondGroup adds a group "h" like the first.
func withSecondGroup(job *nomad.Job) {
	second := *job.TaskGroups[0]
	second.Name = new("h")
	job.AddTaskGroup(&second)
}

func TestAFinishedGroupIsRetiredWhenTheNextOneStarts(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a, limit: 1")
	job := f.add("stages", batch, 2, 50, withSecondGroup)
	f.expect(job, "g=2x50, h=2x50 cap 0")
	first, second := f.run(job, "g", "n0-0"), f.run(job, "g", "n0-0")
	f.end(first, nomad.AllocDesiredStatusRun)
	f.expect(job, "g=2x50, h=2x50 cap 0")
	f.end(second, nomad.AllocDesiredStatusRun)
	f.expect(job, "g=0x50, h=2x50")
	f.expect(job, "g=0x50, h=2x50")

	resubmitted := job.Copy()
	resubmitted.Strip()
	if g := resubmitted.Group("g"); *g.Count != 2 || len(g.Constraints) != 0 {
		t.Errorf("without the operator's marks, the group has a count of %d and %v", *g.Count, g.Constraints)
	}
	resubmitted.KeepCaps(job)
	if g := resubmitted.Group("g"); *g.Count != 0 || jobspec.Count(g) != 2 {
		t.Errorf("an unchanged job would run the group again, with a count of %d", *g.Count)
	}
}

func TestAHeldGroupWaitsForAnyGroupThatWouldRunAgain(t *testing.T) {
	for name, end := range map[string]func(*fixture, *jobspec.Job, *cluster.Allocation){
		"partly finished": func(f *fixture, job *jobspec.Job, first *cluster.Allocation) {
			f.end(first, nomad.AllocDesiredStatusRun)
			f.run(job, "g", "n0-0").Group = "cpu"
		},
		"waiting to be rescheduled": func(f *fixture, _ *jobspec.Job, first *cluster.Allocation) {
			f.end(first, nomad.AllocDesiredStatusRun)
			first.ClientStatus, first.Rescheduling = nomad.AllocClientStatusFailed, true
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, h100s(), "namespace: a")
			job := f.add("pipeline", batch, 1, 10)
			job.AddTaskGroup(nomad.NewTaskGroup("cpu", 2))
			job.SetCap(job.Group("g"), jobspec.Cap{})
			first := f.run(job, "g", "n0-0")
			first.Group = "cpu"
			end(f, job, first)
			f.expect(job, "g=1x10 cap 0, cpu=2")
			f.expectCause(job, "it starts when the job's other groups are done")
		})
	}
}
