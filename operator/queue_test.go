package operator

import (
	"fmt"
	"net/http"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/internal/fakenomad"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

func TestAGangIsHeldUntilAllOfItFits(t *testing.T) {
	withOperator(t, "a0", func(t *testing.T, f *fixture) {
		expectText(t, f.submit(gangJob("gang", 2)), heldNote)
		settle()
		f.expectRunning("gang")
		since := f.Queue().Entries[0].Since

		f.submit(gangJob("gang", 2))
		settle()
		if entry := f.Queue().Entries[0]; entry.Phase != planner.PhaseWaiting || !entry.Since.Equal(since) {
			t.Errorf("after resubmitting, the job is %s since %s, want waiting since %s",
				entry.Phase, entry.Since, since)
		}

		f.nomad.AddNode("a1")
		settle()
		f.expectRunning("gang", "a0", "a1")
		expectText(t, *firstTask(f.nomad.Job("gang").Job).Templates[0].EmbeddedTmpl, `"a0.invalid a0 a1"`)
	})
}

func TestResubmittingARunningGangLeavesItInPlace(t *testing.T) {
	withOperator(t, "a0 a1 a2 a3", func(_ *testing.T, f *fixture) {
		f.submit(gangJob("gang", 2))
		settle()
		changed := gangJob("gang", 2)
		firstTask(changed).Env = map[string]string{"EPOCHS": "3"}
		f.submit(changed)
		settle()
		f.expectRunning("gang", "a0", "a1")
	})
}

func TestAGangAvoidsANodeThatNomadsPlanRejects(t *testing.T) {
	withOperator(t, "a0 a1 a2", func(_ *testing.T, f *fixture) {
		f.nomad.Reject("a0")
		f.submit(gangJob("gang", 2))
		f.expectRunning("gang", "a1", "a2")
	})
}

func TestALostMemberIsReplacedAndKeepsItsRank(t *testing.T) {
	withOperator(t, "a0 a1 a2", func(t *testing.T, f *fixture) {
		f.submit(gangJob("gang", 2))
		f.nomad.LoseNode("a0")
		settle()
		f.expectRunning("gang", "a1", "a2")
		expectText(t, fmt.Sprint(f.nomad.Variable("nomad/jobs/gang/g")), "a2.invalid a2 a1")
	})
}

func TestAGangWithNoReplacementIsRequeuedAfterTheTimeout(t *testing.T) {
	withOperator(t, "a0 a1", func(t *testing.T, f *fixture) {
		f.submit(gangJob("gang", 2))
		f.nomad.LoseNode("a1")
		advance(f.Patience / 2)
		f.expectRunning("gang", "a0")
		advance(f.Patience)
		f.expectRunning("gang")
		if !f.nomad.Job("gang").Held() {
			t.Error("the job is not held")
		}
	})
}

func TestWithoutPlansAPartialStartIsRolledBack(t *testing.T) {
	withOperator(t, "a0 a1 a2", func(t *testing.T, f *fixture) {
		f.nomad.Fail(fakenomad.Call{Route: fakenomad.PlanJob}, http.StatusInternalServerError,
			"acl token lookup failed: index error: UUID must be 36 characters")
		f.nomad.Reject("a0")
		f.submit(gangJob("gang", 2))
		f.expectRunning("gang", "a1")
		settle()
		f.expectRunning("gang", "a1", "a2")
		if got := f.log.Count("releasing gangs without a dry run"); got != 1 {
			t.Errorf("the lack of plans was logged %d times", got)
		}
	})
}

func TestADeniedReleaseIsReportedAndRetried(t *testing.T) {
	withOperator(t, "a0", func(t *testing.T, f *fixture) {
		f.submit(gangJob("gang", 2))
		f.nomad.Deny(fakenomad.Call{Route: fakenomad.RegisterJob, Token: fakenomad.OperatorToken})
		f.nomad.AddNode("a1")
		advance(3 * exclusionPeriod)
		expectResponse(t, f.readyz(), http.StatusOK, "not allowed to release a gang")
		expectText(t, f.Queue().Entries[0].Reason, "the operator cannot release it")
		if got := f.log.Count("cannot reconcile a gang"); got != 1 {
			t.Errorf("the denial was logged %d times", got)
		}

		f.nomad.Recover()
		advance(2 * exclusionPeriod)
		f.expectRunning("gang", "a0", "a1")
		if got := f.readyz().Body.String(); got != "ok\n" {
			t.Errorf("after the recovery, /readyz says %q", got)
		}
	})
}

func TestARevertToAGangGoesThroughAdmission(t *testing.T) {
	withOperator(t, "a0 a1", func(t *testing.T, f *fixture) {
		f.submit(gangJob("gang", 2))
		settle()
		f.submit(gangJob("gang", 3))
		settle()
		f.expectRunning("gang")
		f.nomad.LoseNode("a0")
		f.nomad.AddNode("a2")
		settle()

		revert := nomad.JobRevertRequest{JobID: "gang", JobVersion: 0}
		expectResponse(t, f.request(http.MethodPut, "/v1/job/gang/revert", revert), http.StatusOK, "")
		settle()
		f.expectRunning("gang", "a1", "a2")
		if f.nomad.Count(fakenomad.Call{Route: fakenomad.RevertJob}) != 0 {
			t.Error("the revert reached Nomad, which would restore the old nodes")
		}
	})
}

func TestToRStatesArePublished(t *testing.T) {
	withOperator(t, "a0 a1 b0 b1", func(t *testing.T, f *fixture) {
		f.submit(sharesJob("gang", 3, 100, jobspec.MetaToRAffinity, "normal-schema"))
		settle()
		expectText(t, f.nomad.Variable(StatesPath)[StatesItem],
			`[{"tor":"a","IsSharedTor":2,"IsHealthy":0,"jobs":1},{"tor":"b","IsSharedTor":1,"IsHealthy":0,"jobs":1}]`)

		f.nomad.Deny(fakenomad.Call{Route: fakenomad.WriteVariable})
		advance(2 * republishPeriod)
		expectResponse(t, f.readyz(), http.StatusOK, publishWarning)
		if got := f.log.Count(publishWarning); got != 1 {
			t.Errorf("the failure was logged %d times", got)
		}
	})
}

func TestTheQueueShowsOnlyWhatTheTokenMayRead(t *testing.T) {
	withOperator(t, "a0", func(t *testing.T, f *fixture) {
		f.submit(gangJob("gang", 1))
		settle()
		read := func() planner.Queue { return decode[planner.Queue](t, f.request(http.MethodGet, QueuePath, nil)) }
		if queue := read(); len(queue.ToRs) != 1 || queue.Entries[0].Gangs[0].Members[0].ToR != "a" {
			t.Errorf("with all rights, the queue is %+v", queue)
		}
		f.nomad.Deny(fakenomad.Call{Route: fakenomad.ListNodes, Token: userToken})
		if queue := read(); len(queue.ToRs) != 0 || queue.Entries[0].Gangs[0].Members[0].ToR != "" {
			t.Errorf("without node:read, the queue is %+v", queue)
		}
		f.nomad.Deny(fakenomad.Call{Route: fakenomad.ReadJob, Token: userToken})
		if queue := read(); len(queue.Entries) != 0 {
			t.Errorf("without read-job, the queue is %+v", queue)
		}
		f.nomad.Deny(fakenomad.Call{Token: userToken})
		expectResponse(t, f.request(http.MethodGet, QueuePath, nil), http.StatusForbidden, "Permission denied")
		expectResponse(t, f.request(http.MethodGet, QueuePath+"?region=east", nil), http.StatusNotFound, "not serve")
		expectResponse(t, f.request(http.MethodDelete, QueuePath, nil), http.StatusMethodNotAllowed, "read-only")
	})
}
