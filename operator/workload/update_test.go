package workload

import (
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/operator/cluster"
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

func TestCanariesAreNoDemandOnceTheOldAllocationsHaveGone(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a, limit: 1")
	job := f.add("web", service, 1, 100)
	old := f.run(job, "g", "n0-0")
	job.SetCap(job.Group("g"), jobspec.Cap{Allocations: 1, Canaries: 1, Updated: old.CreateIndex + 1})
	f.expect(job, "g=1x100 cap 1")
	f.expectCause(job, "its canaries")
	f.end(old, "stop")
	f.run(job, "g", "n0-0")
	f.expect(job, "g=1x100")
}

func TestAnUpdateWithinTheGuaranteeReclaims(t *testing.T) {
	for quotas, victims := range map[string]int{"guaranteed: 1, limit: 1": 1, "limit: 1": 0} {
		f := newFixture(t, []*cluster.Node{newNode("n0", "H100")}, "namespace: a, "+quotas)
		f.run(f.add("borrower", service, 1, 60, inTeam("b")), "g", "n0-0")
		job := f.add("web", service, 1, 40)
		f.run(job, "g", "n0-0")
		f.update(job, 100)
		f.blocked[job.Key()] = true
		if victims == 0 {
			f.expectCause(job, "its update is waiting to replace an allocation: needs 100 shares")
		}
		if stopped := f.round(); len(stopped) != victims {
			t.Errorf("with %s, stopped %v", quotas, stopped)
		}
		f.expect(job, "g=1x100")
	}
}

func TestAServiceIsNotChangedWhileAnAllocationIsJustStarting(t *testing.T) {
	f := newFixture(t, h100s(), "namespace: a")
	job := f.add("web", service, 2, 100)
	job.SetCap(job.Group("g"), jobspec.Cap{Allocations: 1})
	starting := f.run(job, "g", "n0-0")
	starting.ClientStatus, starting.Created = "pending", now
	f.expect(job, "g=2x100 cap 1")
	starting.Created = now.Add(-settleTimeout)
	f.expect(job, "g=2x100")
}
