package swap

import (
	"fmt"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/policy"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// minReportedExcess leaves out the driver's rounding.
const minReportedExcess = 64 << 20

const notLeaving = "is not giving up its GPU memory, so other swappable tenants may have to wait: %s"

// Snapshot is the outcome of the last pass. It is never changed once it is published.
type Snapshot struct {
	// Grants are by ID, and Devices by UUID.
	Grants  map[string]GrantState
	Devices map[string]DeviceState
	// HostBytes is how much of swapMemory is in use.
	HostBytes uint64
	// Warnings are for the host's administrator.
	Warnings []string
}

// GrantState is what the swapper knows of a grant, beyond what its processes count.
type GrantState struct {
	State     api.SwapState
	Requested Direction
	HostBytes uint64
	// Warnings are for the tenant's owner.
	Warnings []string
}

// DeviceState is how much a swap region swaps.
type DeviceState struct {
	SwappingPercent float64
	Thrashing       bool
}

// Snapshot takes no lock.
func (s *Swapper) Snapshot() *Snapshot { return s.published.Load() }

// publish needs s.mu.
func (s *Swapper) publish(now time.Time, regions map[string]uint64, hostBytes uint64) {
	next := &Snapshot{Grants: map[string]GrantState{}, Devices: map[string]DeviceState{}, HostBytes: hostBytes}
	for uuid := range regions {
		percent, thrashing := s.table.Swapping(now, uuid)
		hasTenant := slices.ContainsFunc(s.tenants, func(t *tenant) bool { return t.grant.Position(uuid) >= 0 })
		next.Devices[uuid] = DeviceState{percent, thrashing && hasTenant}
	}
	for _, t := range s.tenants {
		next.Grants[t.grant.ID] = GrantState{t.state(), t.request.direction, t.view.HostBytes, t.warnings(now)}
		if t.decision.Stuck && t.ended { // any other has the warning itself
			next.Warnings = append(next.Warnings, fmt.Sprintf("grant %s "+notLeaving, t.grant.ID, t.stuckCause()))
		}
	}
	s.published.Store(next)
}

func (t *tenant) state() api.SwapState {
	anyHolding := func(test func(policy.Holding) bool) bool { return slices.ContainsFunc(t.view.Holdings, test) }
	isSwapped := anyHolding(func(h policy.Holding) bool { return h.Resident < h.Swappable })
	switch {
	case t.decision.Owing && len(t.exiting) == 0:
		return api.SwapLeaving
	case t.decision.Short:
		return api.SwapWaiting
	case t.view.Waiting && (isSwapped || t.isSwappingIn()):
		return api.SwapEntering
	case isSwapped:
		return api.SwapOut
	case t.view.Copied && anyHolding(func(h policy.Holding) bool { return h.Swappable > 0 }):
		return api.SwapCopied
	}
	return api.SwapResident
}

func (t *tenant) hasProblem(problem grantdir.SwapProblem) bool {
	return slices.ContainsFunc(t.processes, func(p grantdir.SwapProcess) bool { return p.Problem == problem })
}

func (t *tenant) stuckCause() string {
	switch {
	case t.ended:
		return "the grant has ended and its processes are still running; stop them"
	case t.hasProblem(grantdir.ProblemNoHostMemory) && t.imageErr != nil:
		return fmt.Sprintf("it cannot get host memory, because %v", t.imageErr)
	case t.hasProblem(grantdir.ProblemCopyFailed):
		return "copying its memory to the host has failed; see its own log"
	case t.hasProblem(grantdir.ProblemBusy):
		return "its kernels have not finished"
	case slices.ContainsFunc(t.processes, func(p grantdir.SwapProcess) bool { return p.HoldsLimit }):
		return "it has a graph capture open"
	}
	return "its process is stopped or hung; resume it or stop the tenant"
}

func (t *tenant) warnings(now time.Time) (warnings []string) {
	warnIf := func(holds bool, format string, args ...any) {
		if holds {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	warnIf(t.request.givenUp != "" && now.Sub(t.request.progressAt) < requestTimeout,
		"the request to swap it %s was given up, because no memory moved for a minute", t.request.givenUp)
	warnIf(t.decision.Stuck, "it "+notLeaving, t.stuckCause())
	warnIf(t.hasProblem(grantdir.ProblemGPUFull),
		"it is waiting because the GPU is full, though its swap region is not; look for an unmanaged process, or a "+
			"tenant over its limit")
	warnIf(slices.ContainsFunc(t.processes, func(p grantdir.SwapProcess) bool { return p.DirectAccess }),
		"it uses video, OptiX or GPUDirect, so none of its memory can be swapped out; use guaranteed shares")
	warnIf(!t.decision.Stuck && t.hasProblem(grantdir.ProblemCopyFailed),
		"a copy between its GPU memory and host RAM has failed; see its own log")
	warnIf(slices.ContainsFunc(t.processes, func(p grantdir.SwapProcess) bool { return p.Unpinned }),
		"the driver has refused to pin its host memory, so swapping it is several times slower")
	for _, a := range t.audits {
		warnIf(a.excess >= minReportedExcess, "the driver reports %s more for it than its stub does, which cannot be "+
			"swapped out; one of its processes may be bypassing the stub", bytesize.Format(a.excess))
	}
	return warnings
}
