package testbed

import (
	"errors"
	"fmt"
	"io"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// TaskName is the name of the one task of a [Job].
const TaskName = "main"

// Shares returns a device block.
func Shares(count uint64) *nomad.RequestedDevice {
	return &nomad.RequestedDevice{Name: "nvidia/share", Count: &count}
}

// Swappable returns a device block for some shares of a swap region.
func Swappable(count uint64) *nomad.RequestedDevice {
	return &nomad.RequestedDevice{Name: "nvidia/swap", Count: &count}
}

// Job returns a batch job with one task, which is neither restarted nor rescheduled.
func Job(name, driver string, command []string, devices ...*nomad.RequestedDevice) *nomad.Job {
	task := nomad.NewTask(TaskName, driver).SetConfig("command", command[0]).SetConfig("args", command[1:])
	task.Resources = &nomad.Resources{CPU: new(100), MemoryMB: new(256), Devices: devices}
	task.KillTimeout = new(time.Second)
	group := nomad.NewTaskGroup("group", 1).AddTask(task)
	group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
	group.ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	return nomad.NewBatchJob(name, name, "global", 50).AddTaskGroup(group)
}

// Allocation returns a job's newest allocation.
func Allocation(client *nomad.Client, job string) (*nomad.Allocation, error) {
	list, _, err := client.Jobs().Allocations(job, false, nil)
	if err != nil {
		return nil, err
	}
	if len(list) == 0 {
		return nil, fmt.Errorf("job %s has no allocation", job)
	}
	allocation, _, err := client.Allocations().Info(list[0].ID, nil)
	return allocation, err
}

// Output returns what the task of a job's newest allocation has written to "stdout" or "stderr".
func Output(client *nomad.Client, job, stream string) (string, error) {
	allocation, err := Allocation(client, job)
	if err != nil {
		return "", err
	}
	// AllocFS would first try to reach the node directly; this goes to the agent that we know.
	body, err := client.Raw().Response(fmt.Sprintf("/v1/client/fs/cat/%s?path=alloc/logs/%s.%s.0",
		allocation.ID, TaskName, stream), nil)
	if err != nil {
		return "", fmt.Errorf("job %s is %s (%s): %w", job, allocation.ClientStatus, Events(allocation), err)
	}
	text, err := io.ReadAll(body)
	return string(text), errors.Join(err, body.Close())
}

// Events returns the history of an allocation's task on one line.
func Events(allocation *nomad.Allocation) (history string) {
	if state := allocation.TaskStates[TaskName]; state != nil {
		for _, event := range state.Events {
			history += event.DisplayMessage + "; "
		}
	}
	return history
}

// Node returns the cluster's one node.
func Node(client *nomad.Client) (*nomad.Node, error) {
	list, _, err := client.Nodes().List(nil)
	if err != nil {
		return nil, err
	}
	if len(list) == 0 || list[0].Status != nomad.NodeStatusReady {
		return nil, errors.New("no node is ready")
	}
	node, _, err := client.Nodes().Info(list[0].ID, nil)
	return node, err
}
