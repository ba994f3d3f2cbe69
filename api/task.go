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
}

// FindTask looks a task up in Nomad's API. [ErrInvalid] means that the task has volumes which cannot be mounted for it.
func (c *Client) FindTask(ctx context.Context, query TaskQuery) (Task, error) {
	return call[Task](ctx, c, "POST", "/v1/nomad/task", query)
}
