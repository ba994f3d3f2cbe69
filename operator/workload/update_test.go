package workload

import (
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// update registers a version of a job that asks for other shares.
func (f *fixture) update(job *jobspec.Job, shares uint64) {
	jobspec.Devices(job.TaskGroups[0].Tasks[0])[0].Count = &shares
	f.register(job)
	f.blocked[job.Key()] = false
}

func TestAServiceThatLostAReplicaToAnUpdateKeepsTheRest(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a, limit: 1.5")
	job := f.add("web", service, 3, 50)
	f.run(job, "g", "n0-0", "n0-0")
	f.update(job, 100)
	replaced := f.run(job, "g", "n0-1")
	replaced.Created = now
	f.round()
	f.end(replaced, "stop")
	f.expect(job, "g=3x100 cap 0")
	f.expectCause(job, "its update needs 2 GPUs in all, which is more than the limit of 1.5 GPUs")
	f.quotas.Quotas = nil
	f.expect(job, "g=3x100")
}

func TestAStalledUpdateGivesUpItsRoom(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a, limit: 1")
	web := f.add("web", service, 1, 50)
	f.run(web, "g", "n0-0")
	f.update(web, 100)
	next := f.add("next", batch, 1, 50)
	f.expect(next, "g=1x50 cap 0")
	web.SubmitTime = new(now.Add(-rolloutTimeout - time.Second).UnixNano())
	f.expect(next, "g=1x50")
}
