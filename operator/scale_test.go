package operator

import (
	"net/http"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/internal/fakenomad"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// splitJob returns a job of four allocations, one of which is in a subgroup.
func splitJob(id string) *nomad.Job {
	job := &jobspec.Job{Job: sharesJob(id, 4, 10)}
	job.AddSubgroup(job.Group("g"), "other model", 1, 0)
	job.Distribute(job.Group("g"), 4)
	return job.Job
}

// The clock stands still in these tests, so the reconcile loop has not seen any of the jobs.
func TestOnlyASplitGroupIsScaledByASubmission(t *testing.T) {
	stopped, parent, child := splitJob("stopped"), splitJob("parent"), splitJob("child")
	stopped.Stop, parent.ParameterizedJob, child.ParentID = new(true), &nomad.ParameterizedJobConfig{}, parent.ID
	for _, c := range []struct {
		job       *nomad.Job
		forwarded int
		total     int
	}{
		{splitJob("split"), 0, 3},
		{sharesJob("whole", 4, 10), 1, 4},
		{stopped, 1, 4},
		{parent, 1, 4},
		{child, 1, 4},
	} {
		id := *c.job.ID
		t.Run(id, func(t *testing.T) {
			withOperator(t, "a0", func(t *testing.T, f *fixture) {
				f.nomad.Register(c.job)
				scale := nomad.ScalingRequest{Count: new(int64(3)), Target: map[string]string{"Group": "g"}}
				expectResponse(t, f.request(http.MethodPut, "/v1/job/"+id+"/scale", scale), http.StatusOK, "")
				if got := f.nomad.Count(fakenomad.Call{Route: fakenomad.ScaleJob}); got != c.forwarded {
					t.Errorf("Nomad got %d requests to scale, want %d", got, c.forwarded)
				}
				if got := jobspec.TotalCount(f.nomad.Job(id).Group("g")); got != c.total {
					t.Errorf("the registered count is %d, want %d", got, c.total)
				}
			})
		})
	}
}
