package api

import (
	"context"

	"github.com/prorata-gpu/prorata/scheduler"
)

// Selector narrows the devices that a request may be given.
type Selector struct {
	Vendor string `json:"vendor,omitempty"`
	// Model is one or more names, with commas between. See [device.Device.IsModel].
	Model string `json:"model,omitempty"`
	// Use has the only devices to take, and NoUse devices not to take. See [device.Device.IsNamed].
	Use   []string `json:"use,omitempty"`
	NoUse []string `json:"no_use,omitempty"`
}

// Explanation says where a request would go now, and why.
type Explanation struct {
	scheduler.Decision
	// Refusal is the error that the request would get, if it has no placement.
	Refusal string   `json:"refusal,omitempty"`
	Devices []Device `json:"devices"`
}

// Cordon closes devices to new grants, or opens them again.
type Cordon struct {
	// Devices are UUIDs or labels. A card's covers its MIG instances.
	Devices  []string `json:"devices"`
	Cordoned bool     `json:"cordoned"`
	Reason   string   `json:"reason,omitempty"`
}

// Place explains what [Client.Reserve] would do. It changes nothing.
func (c *Client) Place(ctx context.Context, request Request) (Explanation, error) {
	return call[Explanation](ctx, c, "POST", "/v1/placements", request)
}

// Cordon changes all of the devices or none, and returns them. The change outlasts a restart.
func (c *Client) Cordon(ctx context.Context, cordon Cordon) ([]Device, error) {
	return call[[]Device](ctx, c, "POST", "/v1/cordons", cordon)
}
