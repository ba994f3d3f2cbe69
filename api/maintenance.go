package api

import "context"

// Maintenance asks a hypervisor to let go of the vendors' drivers, or to take them up again.
type Maintenance struct {
	On bool `json:"on"`
}

// Reload has the hypervisor read its settings again, and returns the devices as they then are. After
// an error nothing has changed.
func (c *Client) Reload(ctx context.Context) ([]Device, error) {
	return call[[]Device](ctx, c, "POST", "/v1/reload", nil)
}

// SetMaintenance begins or ends maintenance. The hypervisor is then away for a moment, and the change
// has taken effect once [Status.Maintenance] shows it.
func (c *Client) SetMaintenance(ctx context.Context, on bool) error {
	_, err := call[struct{}](ctx, c, "POST", "/v1/maintenance", Maintenance{on})
	return err
}
