package operator

import (
	"fmt"

	nomad "github.com/hashicorp/nomad/api"
)

// driverCaveats has the task drivers that do not pass on all that a device plugin gives a task. Admission cannot
// see how a node's engine is set up, so it warns and does not refuse.
var driverCaveats = map[string]string{
	"exec2": "which is not supported: it drops LD_PRELOAD and the device plugin's mounts, so the task gets no GPU; " +
		"use exec, raw_exec or docker",
	"qemu": "which is not supported: a share cannot be passed into a virtual machine; use exec, raw_exec or docker",
	"virt": "which is not supported: a share cannot be passed into a virtual machine; use exec, raw_exec or docker",
	"podman": "which drops the device plugin's device nodes, so the task gets a GPU only on nodes where " +
		"prorata-runtime is podman's default runtime",
	"containerd-driver": "which drops the device plugin's device nodes, so the task gets a GPU only on nodes where " +
		`the driver's containerd_runtime is "io.containerd.prorata.v1"`,
}

// driverWarning explains why a task with shares may not get its GPU. It is empty if the task driver is fully supported.
func driverWarning(task *nomad.Task) string {
	caveat, ok := driverCaveats[task.Driver]
	if !ok {
		return ""
	}
	return fmt.Sprintf("task %q requests GPU shares and uses the task driver %s, %s. See docs/reference/support.md",
		task.Name, task.Driver, caveat)
}
