package operator

import (
	"context"
	"errors"
	"net/http"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// errCannotPlan replaces the error that Nomad before 2.0.4 returns for a plan made with a workload identity. Nomad
// fails only after it has validated the job and authorized the token, so this error proves both.
var errCannotPlan = errors.New("before version 2.0.4, Nomad cannot plan a job for a workload identity; " +
	"use an ACL token, or run the job without a plan")

// plan asks Nomad what it would do with a job. That changes nothing, and needs the right to submit or plan.
func (c jobClient) plan(ctx context.Context, job *jobspec.Job, diff bool) (*nomad.JobPlanResponse, error) {
	var response nomad.JobPlanResponse
	_, err := c.client.Raw().Write(c.path()+"/plan", map[string]any{"Job": job, "Diff": diff}, &response,
		c.writeOptions(ctx))
	if isIdentityPlanError(err) {
		return nil, errCannotPlan
	}
	return &response, err
}

// isIdentityPlanError matches the error by its text, since Nomad gives it no code. Nomad looks the identity up as if it
// were an ACL token's secret.
func isIdentityPlanError(err error) bool {
	return nomadclient.StatusOf(err) == http.StatusInternalServerError &&
		strings.Contains(err.Error(), "acl token lookup failed") && strings.Contains(err.Error(), "UUID must be")
}

// planFunc has the signature of [jobClient.plan].
type planFunc func(ctx context.Context, job *jobspec.Job, diff bool) (*nomad.JobPlanResponse, error)

// plan plans with the caller's token. If that is an authorized workload identity, which Nomad cannot plan for, it falls
// back to the operator's token.
func (a *admission) plan(ctx context.Context, job *jobspec.Job, diff bool) (*nomad.JobPlanResponse, error) {
	response, err := a.caller.plan(ctx, job, diff)
	if !errors.Is(err, errCannotPlan) {
		return response, err
	}
	response, err = a.planAsSelf(ctx, job, diff)
	if nomadclient.StatusOf(err) == http.StatusForbidden {
		return nil, errCannotPlan // a 403 here is about the operator's token, not the caller's
	}
	return response, err
}

// planAsSelf plans with the operator's token, and records whether Nomad can plan for it.
func (o *Operator) planAsSelf(ctx context.Context, job *jobspec.Job, diff bool) (*nomad.JobPlanResponse, error) {
	response, err := o.ownClient(job.Key()).plan(ctx, job, diff)
	if err == nil {
		o.cannotPlan.Set(nil)
	} else if errors.Is(err, errCannotPlan) && o.cannotPlan.Set(errCannotPlan) {
		o.Log.Info("releasing gangs without a dry run, because Nomad before 2.0.4 cannot plan a job for a workload " +
			"identity; a gang that starts only partly is rolled back")
	}
	return response, err
}
