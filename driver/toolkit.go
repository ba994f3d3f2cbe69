package driver

import (
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
)

// This file keeps NVIDIA's container toolkit from adding GPUs to a task that prorata serves.
//
// The toolkit adds those that toolkitVariable names, and CUDA images set it to "all". But if a device
// plugin sets it, even to "void", Nomad's docker driver insists on a runtime named nvidia, and fails the
// task on a host that has none or if the job names another.
const (
	toolkitVariable = "NVIDIA_VISIBLE_DEVICES"

	// Nomad looks for the exact name, and then joins each name to its value with "=". So with this name the
	// task gets NVIDIA_VISIBLE_DEVICES=void,set-by=prorata, and Nomad leaves its runtime alone. The toolkit
	// takes a list that has "void" for no device at all. Nomad sorts the entries, which puts this one after
	// a value of the job's own, and the last one counts.
	voidName, voidValue = toolkitVariable + "=void,set-by", "prorata"

	// taskValueVariable holds the value that the task's processes should see. The stub copies it to toolkitVariable.
	taskValueVariable = "PRORATA_" + toolkitVariable
)

// toolkitEnv returns the variables that keep the toolkit from adding GPUs to a reservation's task.
func toolkitEnv(ids []string, reservation api.Reservation, task api.Task) map[string]string {
	if _, usesToolkit := reservation.Edits.RuntimeEnv[toolkitVariable]; !usesToolkit {
		return nil
	}
	// Only the whole layout names instances by UUID.
	isWhole := slices.ContainsFunc(reservation.Grant.Devices, func(held api.Holding) bool {
		return slices.Contains(ids, held.UUID)
	})
	if !isWhole {
		return map[string]string{voidName: voidValue, taskValueVariable: "void"}
	}
	// Jobs for nomad-device-nvidia read the variable, and may interpolate it, which needs its exact name.
	uuids := strings.Join(ids, ",")
	if !runsContainers(task.Driver) {
		return map[string]string{toolkitVariable: uuids}
	}
	return map[string]string{voidName: voidValue, taskValueVariable: uuids}
}

// runsContainers reports whether a task driver uses a container engine. An unknown driver is assumed to.
func runsContainers(taskDriver string) bool {
	return !slices.Contains([]string{"exec", "raw_exec", "java", "exec2"}, taskDriver)
}
