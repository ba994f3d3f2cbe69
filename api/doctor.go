package api

import (
	"context"
	"encoding/json"
)

// InspectNomad returns what the hypervisor finds when it calls Nomad with its own settings, and which device
// plugins are connected to it. The answer is for `prorata doctor`, and its format is not stable.
func (c *Client) InspectNomad(ctx context.Context) (json.RawMessage, error) {
	return call[json.RawMessage](ctx, c, "GET", "/v1/doctor/nomad", nil)
}
