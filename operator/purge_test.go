package operator

import (
	"net/http"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/internal/fakenomad"
)

// The clock stands still in these tests, so the reconcile loop has not seen any of the jobs.
func TestOnlyAGPUJobIsStoppedBeforeItIsPurged(t *testing.T) {
	plain := sharesJob("plain", 1, 10)
	firstTask(plain).Resources.Devices = nil
	for job, want := range map[*nomad.Job]int{gangJob("gang", 2): 2, sharesJob("shares", 1, 10): 2, plain: 1} {
		t.Run(*job.ID, func(t *testing.T) {
			withOperator(t, "a0", func(t *testing.T, f *fixture) {
				f.nomad.Register(job)
				response := f.request(http.MethodDelete, "/v1/job/"+*job.ID+"?purge=true", nil)
				expectResponse(t, response, http.StatusOK, "")
				if got := f.nomad.Count(fakenomad.Call{Route: fakenomad.DeregisterJob, Token: userToken}); got != want {
					t.Errorf("Nomad got %d requests to deregister the job with the caller's token, want %d", got, want)
				}
			})
		})
	}
}
