package api

import (
	"context"
	"net/url"
)

// Resize changes a running grant, on each of its devices. What is zero stays as it is.
type Resize struct {
	// MemoryBytes may be below what the tenant holds. It keeps that, and is refused more.
	MemoryBytes uint64 `json:"memory_bytes,omitempty"`
	// At most one of ComputePercent and ComputeTFLOPS is set.
	ComputePercent float64 `json:"compute_percent,omitempty"`
	ComputeTFLOPS  float64 `json:"compute_tflops,omitempty"`
	// ComputeLimitPercent of 100 lifts the cap.
	ComputeLimitPercent float64 `json:"compute_limit_percent,omitempty"`
}

// Resize returns the grant as it now is. A Nomad grant cannot grow beyond what Nomad allotted.
func (c *Client) Resize(ctx context.Context, id string, resize Resize) (Grant, error) {
	return call[Grant](ctx, c, "POST", "/v1/grants/"+url.PathEscape(id)+"/resize", resize)
}

// Freeze holds back a grant's launches until it is thawed. Work that is in flight runs to its end.
func (c *Client) Freeze(ctx context.Context, id string) (Grant, error) {
	return call[Grant](ctx, c, "POST", "/v1/grants/"+url.PathEscape(id)+"/freeze", nil)
}

// Thaw undoes Freeze.
func (c *Client) Thaw(ctx context.Context, id string) (Grant, error) {
	return call[Grant](ctx, c, "POST", "/v1/grants/"+url.PathEscape(id)+"/thaw", nil)
}
