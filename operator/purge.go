package operator

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const (
	// purgeTimeout bounds the wait for a stop's evaluation. By then any earlier one has had its time to end.
	purgeTimeout = 5 * time.Second
	// evaluationPollInterval is for polling, since a blocking query would hold one of the operator's few connections.
	evaluationPollInterval = 50 * time.Millisecond
)

func isPurge(r *http.Request) bool {
	purge, _ := strconv.ParseBool(r.URL.Query().Get("purge")) // Nomad rejects what does not parse
	return purge && r.Method == http.MethodDelete
}

// stopBeforePurge stops a GPU job, which the leader may be releasing, and waits until Nomad has evaluated that.
//
// A Nomad 1.11.3 server panics if it applies a plan that places a job which has just been purged. Purging one job
// releases the next, so purging several would often meet that race. Nomad evaluates a job one step at a time, so no
// such plan is left after the stop's. Any error is left for the purge itself to report.
func (h *apiHandler) stopBeforePurge(r *http.Request, id string) {
	query := r.URL.Query()
	key := jobspec.Key{Namespace: cmp.Or(query.Get("namespace"), nomad.DefaultNamespace), ID: id}
	ctx, cancel := context.WithTimeout(r.Context(), purgeTimeout)
	defer cancel()
	if own, _ := h.serves(ctx, query.Get("region")); !own {
		return
	}
	// The job is read from Nomad, since the leader may know of it before this operator does.
	if job, err := h.ownClient(key).job(ctx); err != nil || !h.Concerns(job) {
		return
	}
	query.Del("purge")
	caller := h.callerClient(tokenOf(r), key)
	var stopped nomad.JobDeregisterResponse
	_, err := caller.client.Raw().Delete(caller.path()+"?"+query.Encode(), &stopped, caller.writeOptions(ctx))
	if err == nil && stopped.EvalID != "" {
		h.ownClient(key).awaitEvaluation(ctx, stopped.EvalID)
	}
}

// awaitEvaluation returns once an evaluation is no longer pending, or cannot be read.
func (c jobClient) awaitEvaluation(ctx context.Context, id string) {
	for {
		evaluation, _, err := c.client.Evaluations().Info(id, c.queryOptions(ctx))
		if err != nil || evaluation.Status != nomad.EvalStatusPending || !wait.Sleep(ctx, evaluationPollInterval) {
			return
		}
	}
}
