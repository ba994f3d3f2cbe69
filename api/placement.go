package api

import (
	"context"

	"github.com/prorata-gpu/prorata/scheduler"
)

// Selector narrows the devices that a request may be given.
type Selector struct {
	Vendor string `json:"vendor,omitempty"`
	// Model is a comma-separated list of model names. See [device.Device.IsModel].
	Model string `json:"model,omitempty"`
	// Use is an allow list of devices, and NoUse is a deny list. See [device.Device.IsNamed].
	Use   []string `json:"use,omitempty"`
	NoUse []string `json:"no_use,omitempty"`
}

// Explanation is the result of a placement dry run: where a request would go now, and why.
type Explanation struct {
	scheduler.Decision
	// Refusal is the error that the request would get, if it has no placement.
	Refusal string   `json:"refusal,omitempty"`
	Devices []Device `json:"devices"`
}

// Cordon closes devices to new grants, or opens them again.
type Cordon struct {
	// Devices are UUIDs or labels. Naming a GPU also names its MIG instances.
	Devices  []string `json:"devices"`
	Cordoned bool     `json:"cordoned"`
	Reason   string   `json:"reason,omitempty"`
}

// Place is a dry run of [Client.Reserve]. It explains the decision, and changes nothing.
func (c *Client) Place(ctx context.Context, request Request) (Explanation, error) {
	return call[Explanation](ctx, c, "POST", "/v1/placements", request)
}

// Cordon applies a change to all of the devices or to none, and returns them. The change survives a restart.
func (c *Client) Cordon(ctx context.Context, cordon Cordon) ([]Device, error) {
	return call[[]Device](ctx, c, "POST", "/v1/cordons", cordon)
}
