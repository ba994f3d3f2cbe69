package nomadsync

import (
	"fmt"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// applyTask gives a Nomad grant a task, and the settings in that task's meta. What cannot be honoured becomes a
// warning. The compute limit is set only when its text changes, so that a resize stands.
func applyTask(grant *ledger.Grant, task ledger.Task, meta ledger.Meta, ceilings device.QoSCeilings) {
	owner, before := grant.Nomad, grant.Nomad.Meta
	owner.Task, owner.Warnings = task, nil
	warn := func(format string, args ...any) {
		owner.Warnings = append(owner.Warnings, fmt.Sprintf(format, args...))
	}
	if meta.Unread {
		meta = before
		meta.Unread = true
		warn("Nomad's listing lacks the task's job, so its meta cannot be read")
	}
	owner.Meta = meta
	if meta.Driver == "exec2" {
		warn("the exec2 driver drops a device plugin's libraries and device nodes, so the task has no GPU; " +
			"use exec, raw_exec or docker")
	}
	const limitKey, qosKey = nomadclient.ComputeLimitKey, nomadclient.QoSKey
	if !grant.HasStub() {
		if meta.ComputeLimit != "" || meta.QoS != "" {
			warn("meta %s and %s do nothing on a device that the hardware divides", limitKey, qosKey)
		}
		return
	}

	if meta.Misspelled != "" {
		warn("meta %q is ignored; the keys are %s and %s", meta.Misspelled, limitKey, qosKey)
	}
	limit, err := device.ParsePercent(meta.ComputeLimit)
	if err != nil && meta.ComputeLimit != "" {
		warn("meta %s is ignored, and the task has no limit: %v", limitKey, err)
	}
	if meta.ComputeLimit != before.ComputeLimit {
		for i := range grant.Holdings {
			grant.Holdings[i].SetComputeLimit(limit)
		}
	}

	asked, err := device.ParseQoS(meta.QoS)
	if err != nil && meta.QoS != "" {
		warn("meta %s is ignored: %v", qosKey, err)
	}
	if task.IsZero() {
		ceilings = nil // its namespace is not known yet
	}
	grant.QoS = ceilings.Apply(task.Namespace, asked)
	if asked != 0 && grant.QoS != asked {
		warn("meta %s asks for %s, and this host's maxQoS gives namespace %q at most %s",
			qosKey, asked, task.Namespace, grant.QoS)
	}
}
