package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/simroot"
)

const npuFaults = "alarm 1|2|3, lost, hang, clear, forget, (create|destroy) (fail|stall)-(before|after)"

func isNPU(root simroot.Root, name string) bool {
	npus, _ := root.NPUs() // it may have none
	hasUUID := func(npu simroot.NPUStatus) bool { return npu.UUID == name }
	return strings.HasPrefix(name, "npu") || slices.ContainsFunc(npus, hasUUID)
}

func failNPU(root simroot.Root, chip string, words []string) error {
	all := map[string]simroot.NPUFaults{
		"clear": {}, "lost": {Condition: simroot.Lost}, "hang": {Condition: simroot.Hung},
		"alarm 1": {Alarm: 1}, "alarm 2": {Alarm: 2}, "alarm 3": {Alarm: 3},
	}
	for name, mode := range map[string]simroot.FaultMode{
		"fail-before":  simroot.FailBefore,
		"fail-after":   simroot.FailAfter,
		"stall-before": simroot.StallBefore,
		"stall-after":  simroot.StallAfter,
	} {
		all["create "+name] = simroot.NPUFaults{Create: mode}
		all["destroy "+name] = simroot.NPUFaults{Destroy: mode}
	}
	name := strings.Join(words, " ")
	if name == "forget" {
		return root.DropVNPUs(chip)
	}
	faults, ok := all[name]
	if !ok {
		return fmt.Errorf("unknown NPU fault %q; the faults are: %s", name, npuFaults)
	}
	return root.SetNPUFaults(chip, faults)
}
