package api

import (
	"context"

	"github.com/prorata-gpu/prorata/device"
)

// Container names the container that a grant is for.
type Container struct {
	ID string `json:"id"`
	// Name, Pod and PodNamespace are those that Kubernetes knows it by.
	Name         string `json:"name,omitempty"`
	Pod          string `json:"pod,omitempty"`
	PodNamespace string `json:"pod_namespace,omitempty"`
	// DeviceNumbers are those of the nodes that something else has given the container. If they lead to
	// some of the host's devices, a [Request] is served from those.
	DeviceNumbers []uint64 `json:"device_numbers,omitempty"`
	// Warnings say what is amiss in the container.
	Warnings []string `json:"warnings,omitempty"`
}

// Binding names a container and its grants.
type Binding struct {
	Container Container `json:"container"`
	// Variables has each grant's variable, as NAME=VALUE. The value is the proof of holding the grant.
	Variables []string `json:"variables"`
	// PID is the container's first process, in the caller's pid namespace. Zero means the caller's parent.
	PID int `json:"pid,omitempty"`
}

// Provision is what a container gets for its grants.
type Provision struct {
	Edits device.Edits `json:"edits"`
	// Withheld are the nodes of the host's other devices.
	Withheld []device.Node `json:"withheld,omitempty"`
	// Warnings are for the container's owner.
	Warnings []string `json:"warnings,omitempty"`
}

// Provision returns the edits of a container's grants. It changes nothing, and needs no PID.
func (c *Client) Provision(ctx context.Context, binding Binding) (Provision, error) {
	return call[Provision](ctx, c, "POST", "/v1/containers/provision", binding)
}

// Bind records that a container has started on its grants. One that was requested for the container
// passes to it, and ends when it dies. Any other stays its owner's.
func (c *Client) Bind(ctx context.Context, binding Binding) error {
	_, err := call[struct{}](ctx, c, "POST", "/v1/containers/bind", binding)
	return err
}

// Sweep has the hypervisor end now the grants of containers that have died, as it would shortly.
func (c *Client) Sweep(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, "POST", "/v1/containers/sweep", nil)
	return err
}
