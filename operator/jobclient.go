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

// jobClient makes calls about one job with one token. It lives no longer than the request that brought
// the token.
type jobClient struct {
	client *nomad.Client
	token  string
	key    jobspec.Key
}

// callerClient acts for a caller, who is anonymous if the token is empty.
func (o *Operator) callerClient(token string, key jobspec.Key) jobClient {
	return jobClient{o.upstream.submitter, token, key}
}

// readerClient is like as, for the queue and the cluster's page, whose requests must not delay jobs.
func (o *Operator) readerClient(token string, key jobspec.Key) jobClient {
	return jobClient{o.upstream.reader, token, key}
}

// ownClient acts with the operator's own rights.
func (o *Operator) ownClient(key jobspec.Key) jobClient { return jobClient{o.Nomad.Own, "", key} }

func (c jobClient) queryOptions(ctx context.Context) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: c.key.Namespace, AuthToken: c.token}).WithContext(ctx)
}

func (c jobClient) writeOptions(ctx context.Context) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: c.key.Namespace, AuthToken: c.token}).WithContext(ctx)
}

func (c jobClient) path() string { return "/v1/job/" + url.PathEscape(c.key.ID) }

func (c jobClient) job(ctx context.Context) (*jobspec.Job, error) {
	var source json.RawMessage
	if _, err := c.client.Raw().Query(c.path(), &source, c.queryOptions(ctx)); err != nil {
		return nil, err
	}
	return jobspec.Parse(source)
}

// versions returns the versions of the job that Nomad still has, newest first.
func (c jobClient) versions(ctx context.Context) (jobs []*jobspec.Job, err error) {
	var history struct{ Versions []json.RawMessage }
	if _, err := c.client.Raw().Query(c.path()+"/versions", &history, c.queryOptions(ctx)); err != nil {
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

func (c jobClient) allocations(ctx context.Context) ([]*nomad.AllocationListStub, error) {
	stubs, _, err := c.client.Jobs().Allocations(c.key.ID, false, c.queryOptions(ctx))
	return stubs, err
}

// update registers a job that was read from Nomad and edited, unless it has changed there since.
func (c jobClient) update(ctx context.Context, job *jobspec.Job) error {
	_, modified, _ := job.Revision()
	_, err := c.client.Raw().Write("/v1/jobs", c.registration(ctx, job, modified), &nomad.JobRegisterResponse{},
		c.writeOptions(ctx))
	return err
}

// registration is the request that makes a new version of an old one, if the job's index is still modified.
func (c jobClient) registration(ctx context.Context, job *jobspec.Job, modified uint64) map[string]any {
	version, _, _ := job.Revision()
	job.VersionTag = nil // it names the old version
	body := map[string]any{"Job": job, "EnforceIndex": true, "JobModifyIndex": modified}
	// The new version shows the same source in Nomad's UI, if the old one had any.
	if source, _, err := c.client.Jobs().Submission(c.key.ID, int(version), c.queryOptions(ctx)); err == nil {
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
	causes = append(causes, metric.QuotaExhausted...)
	if len(causes) == 0 {
		return "no node is eligible"
	}
	return strings.Join(causes, ", ")
}
