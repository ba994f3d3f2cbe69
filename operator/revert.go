package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const revertRoute = "/revert"

// revertAsSubmission converts a revert to a version that has gangs, or counts against quotas, into the body of an
// ordinary submission. Nomad's own revert would restore the old pins and caps, and start whatever still fits. It
// returns nil for any other revert, and for one that Nomad will refuse.
func (h *apiHandler) revertAsSubmission(ctx context.Context, r *http.Request, id string, body []byte) []byte {
	var revert nomad.JobRevertRequest
	if json.Unmarshal(body, &revert) != nil || revert.JobID != id {
		return nil
	}
	query := r.URL.Query()
	if own, _ := h.serves(ctx, cmp.Or(query.Get("region"), revert.Region)); !own {
		return nil
	}
	key := jobspec.Key{Namespace: cmp.Or(query.Get("namespace"), revert.Namespace, nomad.DefaultNamespace), ID: id}
	caller := h.callerClient(cmp.Or(tokenOf(r), revert.SecretID), key)
	versions, _ := caller.versions(ctx)
	at := slices.IndexFunc(versions, func(job *jobspec.Job) bool {
		version, _, _ := job.Revision()
		return version == revert.JobVersion
	})
	if at < 1 || versions[at].Stopped() {
		return nil
	}
	counted := h.workloads.hasQuotas() && !versions[at].IsChild() &&
		countsAgainstQuotas(h.view.Snapshot(), versions[at])
	if !counted && len(versions[at].Gangs()) == 0 {
		return nil
	}
	current, modified, _ := versions[0].Revision()
	if revert.EnforcePriorVersion != nil && *revert.EnforcePriorVersion != current {
		return nil
	}
	fields := caller.registration(ctx, versions[at], modified)
	fields["SecretID"] = revert.SecretID
	body, _ = json.Marshal(fields) // every field was decoded from JSON
	return body
}
