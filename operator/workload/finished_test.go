package workload

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"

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
