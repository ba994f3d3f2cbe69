package api

import (
	"context"

	"github.com/prorata-gpu/prorata/device"
)

// Container names the container that a grant is for.
type Container struct {
	ID string `json:"id"`
	// Name, Pod and PodNamespace are the container's names in Kubernetes.
	Name         string `json:"name,omitempty"`
	Pod          string `json:"pod,omitempty"`
	PodNamespace string `json:"pod_namespace,omitempty"`
	// DeviceNumbers are the numbers of the device nodes that something else has already given the container. If they
	// belong to some of the host's devices, a [Request] is placed only on those devices.
	DeviceNumbers []uint64 `json:"device_numbers,omitempty"`
	// Warnings describe problems that were found in the container.
	Warnings []string `json:"warnings,omitempty"`
}

// Binding names a container and its grants.
type Binding struct {
	Container Container `json:"container"`
	// Variables has each grant's environment variable, as NAME=VALUE. The value is a secret that proves that the
	// container holds the grant.
	Variables []string `json:"variables"`
	// PID is the container's first process, in the caller's pid namespace. Zero means the caller's parent.
	PID int `json:"pid,omitempty"`
}

// Provision is the set of changes that gives a container access to its grants.
type Provision struct {
	Edits device.Edits `json:"edits"`
	// Withheld are the device nodes of the host's other devices, which the container must not have.
	Withheld []device.Node `json:"withheld,omitempty"`
	// Warnings are for the container's owner.
	Warnings []string `json:"warnings,omitempty"`
}

// Provision returns the edits of a container's grants. It changes nothing, and needs no PID.
func (c *Client) Provision(ctx context.Context, binding Binding) (Provision, error) {
	return call[Provision](ctx, c, "POST", "/v1/containers/provision", binding)
}

// Bind records that a container has started on its grants. A grant that was requested for the container passes to it,
// and ends when the container exits. Any other grant keeps its owner.
func (c *Client) Bind(ctx context.Context, binding Binding) error {
	_, err := call[struct{}](ctx, c, "POST", "/v1/containers/bind", binding)
	return err
}

// Sweep makes the hypervisor end the grants of exited containers now, instead of at its next periodic check.
func (c *Client) Sweep(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, "POST", "/v1/containers/sweep", nil)
	return err
}
