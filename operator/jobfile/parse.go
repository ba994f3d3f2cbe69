package jobfile

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/view"
)

// parseHCL has the agent convert HCL to JSON. The job's namespace is not known yet, so it uses the wildcard namespace,
// which Nomad accepts from a token that may parse jobs in any namespace.
func parseHCL(ctx context.Context, client *nomad.Client, request nomad.JobsParseRequest) (json.RawMessage, error) {
	var parsed json.RawMessage
	options := (&nomad.WriteOptions{Namespace: nomad.AllNamespacesNamespace}).WithContext(ctx)
	_, err := client.Raw().Write("/v1/jobs/parse", request, &parsed, options)
	if status := nomadclient.StatusOf(err); status == 0 || status == http.StatusBadRequest {
		return parsed, err
	}
	// Nomad does not forward this request to the job's region.
	return nil, fmt.Errorf("%w. Parsing HCL requires an ACL token with parse-job or submit-job that is valid in the "+
		"agent's own region; without one, pass the JSON that \"nomad job run -output\" prints",
		view.ExplainDenial(ctx, client, err))
}
