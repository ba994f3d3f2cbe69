package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// actor makes calls about one job with one token. It lives no longer than the request that brought
// the token.
type actor struct {
	client *nomad.Client
	token  string
	key    jobspec.Key
}

// as acts for a caller, who is anonymous if the token is empty.
func (o *Operator) as(token string, key jobspec.Key) actor {
	return actor{o.upstream.submitter, token, key}
}

// asReader is like as, for the queue and the cluster's page, whose requests must not delay jobs.
func (o *Operator) asReader(token string, key jobspec.Key) actor {
	return actor{o.upstream.reader, token, key}
}

// self acts with the operator's own rights.
func (o *Operator) self(key jobspec.Key) actor { return actor{o.Nomad.Own, "", key} }

func (a actor) query(ctx context.Context) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: a.key.Namespace, AuthToken: a.token}).WithContext(ctx)
}

func (a actor) write(ctx context.Context) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: a.key.Namespace, AuthToken: a.token}).WithContext(ctx)
}

func (a actor) path() string { return "/v1/job/" + url.PathEscape(a.key.ID) }

func (a actor) job(ctx context.Context) (*jobspec.Job, error) {
	var source json.RawMessage
	if _, err := a.client.Raw().Query(a.path(), &source, a.query(ctx)); err != nil {
		return nil, err
	}
	return jobspec.Parse(source)
}

// versions returns the versions of the job that Nomad still has, newest first.
func (a actor) versions(ctx context.Context) (jobs []*jobspec.Job, err error) {
	var history struct{ Versions []json.RawMessage }
	if _, err := a.client.Raw().Query(a.path()+"/versions", &history, a.query(ctx)); err != nil {
		return nil, err
	}
	for _, source := range history.Versions {
		job, err := jobspec.Parse(source)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

func (a actor) allocations(ctx context.Context) ([]*nomad.AllocationListStub, error) {
	stubs, _, err := a.client.Jobs().Allocations(a.key.ID, false, a.query(ctx))
	return stubs, err
}

// amend registers a job that was read from Nomad and edited, unless it has changed there since.
func (a actor) amend(ctx context.Context, job *jobspec.Job) error {
	_, modified, _ := job.Revision()
	_, err := a.client.Raw().Write("/v1/jobs", a.registration(ctx, job, modified), &nomad.JobRegisterResponse{}, a.write(ctx))
	return err
}

// registration is the request that makes a new version of an old one, if the job's index is still modified.
func (a actor) registration(ctx context.Context, job *jobspec.Job, modified uint64) map[string]any {
	version, _, _ := job.Revision()
	job.VersionTag = nil // it names the old version
	body := map[string]any{"Job": job, "EnforceIndex": true, "JobModifyIndex": modified}
	// The new version shows the same source in Nomad's UI, if the old one had any.
	if source, _, err := a.client.Jobs().Submission(a.key.ID, int(version), a.query(ctx)); err == nil {
		body["Submission"] = source
	}
	return body
}

// Shortfall says in a line why Nomad could not place a group.
func Shortfall(metric *nomad.AllocationMetric) string {
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(metric.DimensionExhausted)) {
		causes = append(causes, fmt.Sprintf("%q is exhausted on %d nodes", cause, metric.DimensionExhausted[cause]))
	}
	for _, cause := range slices.Sorted(maps.Keys(metric.ConstraintFiltered)) {
		if !jobspec.IsOperatorConstraint(cause) {
			causes = append(causes, fmt.Sprintf("%.100q rules out %d nodes", cause, metric.ConstraintFiltered[cause]))
		}
	}
	if causes = append(causes, metric.QuotaExhausted...); len(causes) == 0 {
		return "no node is eligible"
	}
	return strings.Join(causes, ", ")
}
