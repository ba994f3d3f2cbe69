package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const scaleRoute = "/scale"

// scaleAsSubmission converts the scaling of a group that has been split over GPU models into the body of an ordinary
// submission. Nomad knows only the part of the count that the subgroups leave, so it would do nothing if asked for that
// number. It returns nil for any other request.
func (h *apiHandler) scaleAsSubmission(ctx context.Context, r *http.Request, id string, body []byte) []byte {
	var scale nomad.ScalingRequest
	if json.Unmarshal(body, &scale) != nil || scale.Count == nil || *scale.Count < 0 || scale.Error {
		return nil
	}
	query, name := r.URL.Query(), scale.Target["Group"]
	key := jobspec.Key{Namespace: cmp.Or(query.Get("namespace"), scale.Namespace, nomad.DefaultNamespace), ID: id}
	if own, _ := h.serves(ctx, cmp.Or(query.Get("region"), scale.Region)); !own {
		return nil
	}
	caller := h.callerClient(cmp.Or(tokenOf(r), scale.SecretID), key)
	// The job is read from Nomad, since the latest round may be older than the split.
	job, err := caller.job(ctx)
	if err != nil || !isSplit(job, name) {
		return nil
	}
	_, modified, _ := job.Revision()
	job.Strip()
	job.Group(name).Count = new(int(*scale.Count))
	fields := caller.registration(ctx, job, cmp.Or(scale.JobModifyIndex, modified))
	fields["SecretID"] = scale.SecretID
	body, _ = json.Marshal(fields) // every field was decoded from JSON
	return body
}

// isSplit reports whether a running job's group has part of its count in subgroups. The subgroups of a parent or a
// child are alternatives, only one of which has the count.
func isSplit(job *jobspec.Job, group string) bool {
	return job.Group(group) != nil && len(job.Subgroups(group)) > 0 && !job.Ended() && !job.Launches() && !job.IsChild()
}
