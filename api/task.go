package api

import (
	"context"

	"github.com/prorata-gpu/prorata/device"
)

// TaskQuery names a Nomad task by the share IDs of one of its device blocks.
type TaskQuery struct {
	ShareIDs []string `json:"share_ids"`
}

// Task has the facts about a starting task that a device plugin needs, and that Nomad does not pass to it.
type Task struct {
	// Driver is the task driver. It is empty if the hypervisor cannot see the task in Nomad's API.
	Driver string `json:"driver,omitempty"`
	// Volumes are its volume_mount blocks. Nomad drops those when a plugin has mounts of its own.
	Volumes []device.Mount `json:"volumes,omitempty"`
	// Peers are for the task's [Request].
	Peers Peers `json:"peers,omitzero"`
}

// Peers are the device blocks on the same node that bear on where in a pool a task should go. They are a preference:
// no request is refused because of them.
type Peers struct {
	// Siblings belong to the allocation's other tasks, which should be on the same device.
	Siblings []Block `json:"siblings,omitempty"`
	// Replicas belong to the other allocations of a service's group, which should be on other devices.
	Replicas []Block `json:"replicas,omitempty"`
}

// Block is what Nomad allotted for one device block.
type Block struct {
	// ShareID is the lowest of its IDs.
	ShareID string `json:"share_id"`
	Count   int    `json:"count"`
}

// FindTask looks a task up in Nomad's API. [ErrInvalid] means that the task must not start: its volumes cannot be
// mounted, the shares are less than the size in its meta, or it has a swappable device block beside another.
func (c *Client) FindTask(ctx context.Context, query TaskQuery) (Task, error) {
	return call[Task](ctx, c, "POST", "/v1/nomad/task", query)
}
