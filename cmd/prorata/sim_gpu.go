package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/internal/simroot"
)

const gpuFaults = "xid N, lost, hang, recovery ACTION, ecc KIND, remap STATE, compute-mode MODE, " +
	"fabric-manager STATE, late-free, refuse-pinning, fail-copies in|out, reset, clear, pids host|own|mixed|thread"

func failGPU(root simroot.Root, gpu string, words []string) error {
	switch strings.Join(words, " ") {
	case "lost":
		return root.SetFault(gpu, simroot.Lost)
	case "hang":
		return root.SetFault(gpu, simroot.Hung)
	case "clear":
		return root.ClearFaults(gpu)
	case "reset":
		return root.ResetGPU(gpu)
	case "late-free":
		return root.DelayFrees(gpu)
	case "refuse-pinning":
		return root.RefusePinning(gpu)
	}
	fault, value := words[0], strings.Join(words[1:], " ")
	switch fault {
	case "xid":
		xid, err := strconv.ParseUint(value, 10, 32)
		if err != nil || xid == 0 {
			return fmt.Errorf("invalid XID %q: expected a positive number such as 79", value)
		}
		return root.RaiseXID(gpu, uint32(xid))
	case "pids":
		pids, ok := map[string]simroot.PIDs{
			"host": simroot.HostPIDs, "own": simroot.OwnPIDs, "mixed": simroot.MixedPIDs, "thread": simroot.ThreadPIDs,
		}[value]
		if !ok {
			return fmt.Errorf("invalid pids mode %q: expected host, own, mixed or thread", value)
		}
		return root.SetPIDs(pids)
	case "recovery":
		set := func(action simroot.RecoveryAction) func(string) error {
			return func(gpu string) error { return root.SetRecoveryAction(gpu, action) }
		}
		return withChoice("recovery action", value, map[string]func(string) error{
			"none": set(simroot.NoRecovery), "reset": set(simroot.NeedsReset), "reboot": set(simroot.NeedsReboot),
			"drain-p2p": set(simroot.NeedsP2PDrain), "drain-and-reset": set(simroot.NeedsDrainAndReset),
			"unsupported": root.HideRecoveryAction,
		}, func(inject func(string) error) error { return inject(gpu) })
	case "ecc":
		return withChoice("kind of ECC error", value, map[string]simroot.ECCError{
			"corrected": simroot.Corrected, "uncorrected": simroot.Uncorrected,
		}, func(kind simroot.ECCError) error { return root.AddECCError(gpu, kind) })
	case "remap":
		return withChoice("remapping state", value, map[string]func(string) error{
			"pending": root.RemapRow, "failed": root.FailRemap,
		}, func(inject func(string) error) error { return inject(gpu) })
	case "compute-mode":
		return withChoice("compute mode", value, map[string]simroot.ComputeMode{
			"default": simroot.DefaultMode, "exclusive": simroot.ExclusiveMode, "prohibited": simroot.ProhibitedMode,
		}, func(mode simroot.ComputeMode) error { return root.SetComputeMode(gpu, mode) })
	case "fail-copies":
		return withChoice("direction", value, map[string]simroot.Direction{
			"in": simroot.CopyIn, "out": simroot.CopyOut,
		}, func(direction simroot.Direction) error { return root.FailCopies(gpu, direction) })
	case "fabric-manager":
		return withChoice("fabric manager state", value, map[string]bool{"running": true, "stopped": false},
			func(running bool) error { return root.SetFabricManager(gpu, running) })
	}
	return fmt.Errorf("unknown GPU fault %q; the faults are: %s", strings.Join(words, " "), gpuFaults)
}

// withChoice calls use with the value that a word names.
func withChoice[T any](what, word string, choices map[string]T, use func(T) error) error {
	value, ok := choices[word]
	if !ok {
		words := slices.Sorted(maps.Keys(choices))
		last := len(words) - 1
		return fmt.Errorf("invalid %s %q: expected %s or %s", what, word, strings.Join(words[:last], ", "), words[last])
	}
	return use(value)
}
