package hypervisor

import (
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// withTask returns a Nomad grant as it is for a task with some settings in its meta. What cannot be
// honoured becomes a warning. The limit is set only when its text changes, so that a resize stands.
func withTask(grant ledger.Grant, task nomadclient.Task, meta nomadclient.Meta, ceilings device.QoSCeilings) ledger.Grant {
	owner := ledger.Nomad{ShareIDs: grant.Nomad.ShareIDs, Task: task, Meta: meta}
	warn := func(format string, args ...any) {
		owner.Warnings = append(owner.Warnings, fmt.Sprintf(format, args...))
	}
	if meta.Unread {
		owner.Meta, owner.Meta.Unread = grant.Nomad.Meta, true
		warn("Nomad's listing lacks the task's job, so its meta cannot be read")
		meta = owner.Meta
	}
	if meta.Driver == "exec2" {
		warn("the exec2 driver drops a device plugin's libraries and device nodes, so the task has no GPU; " +
			"use exec, raw_exec or docker")
	}
	if !grant.HasStub() {
		if meta.ComputeLimit != "" || meta.QoS != "" {
			warn("meta %s and %s do nothing on a device that the hardware divides", nomadclient.ComputeLimitKey, nomadclient.QoSKey)
		}
		grant.Nomad = &owner
		return grant
	}

	if meta.Misspelled != "" {
		warn("meta %q is ignored; the keys are %s and %s", meta.Misspelled, nomadclient.ComputeLimitKey, nomadclient.QoSKey)
	}
	limit, err := device.ParsePercent(meta.ComputeLimit)
	if err != nil && meta.ComputeLimit != "" {
		warn("meta %s is ignored, and the task has no limit: %v", nomadclient.ComputeLimitKey, err)
	}
	if meta.ComputeLimit != grant.Nomad.Meta.ComputeLimit {
		grant.Holdings = slices.Clone(grant.Holdings)
		for i := range grant.Holdings {
			grant.Holdings[i].ComputeLimit = limitOf(limit)
		}
	}

	asked, err := device.ParseQoS(meta.QoS)
	if err != nil && meta.QoS != "" {
		warn("meta %s is ignored: %v", nomadclient.QoSKey, err)
	}
	if task == (nomadclient.Task{}) {
		ceilings = nil // its namespace is not known yet
	}
	if grant.QoS = ceilings.Apply(task.Namespace, asked); asked != 0 && grant.QoS != asked {
		warn("meta %s asks for %s, and this host's maxQoS gives namespace %q at most %s", nomadclient.QoSKey, asked, task.Namespace, grant.QoS)
	}
	grant.Nomad = &owner
	return grant
}
