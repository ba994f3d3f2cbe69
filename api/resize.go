package api

import (
	"context"
	"net/url"
)

// Resize changes a running grant, on each of its devices. A field that is zero leaves its setting unchanged.
type Resize struct {
	// MemoryBytes may be below what the tenant holds. The tenant keeps that memory, and further allocations fail.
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

// Freeze pauses a tenant's GPU work: its kernel launches block until [Client.Thaw]. Work that is in flight completes.
func (c *Client) Freeze(ctx context.Context, id string) (Grant, error) {
	return call[Grant](ctx, c, "POST", "/v1/grants/"+url.PathEscape(id)+"/freeze", nil)
}

// Thaw resumes a tenant's GPU work after [Client.Freeze].
func (c *Client) Thaw(ctx context.Context, id string) (Grant, error) {
	return call[Grant](ctx, c, "POST", "/v1/grants/"+url.PathEscape(id)+"/thaw", nil)
}
