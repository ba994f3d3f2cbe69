package rig

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// NPU returns the simulator's own account of the first chip.
func (h Host) NPU() simroot.NPUStatus {
	h.T.Helper()
	npus, err := h.Simulator().NPUs()
	must.NoError(h.T, err)
	return npus[0]
}

// VNPUs returns those that the first chip really has, as in "100=vir01 107=vir02".
func (h Host) VNPUs() string {
	h.T.Helper()
	var list []string
	all := h.NPU().VNPUs
	for _, id := range slices.Sorted(maps.Keys(all)) {
		list = append(list, fmt.Sprintf("%d=%s", id, all[id]))
	}
	return strings.Join(list, " ")
}

// AwaitVNPUs waits until [Host.VNPUs] returns want.
func (h Host) AwaitVNPUs(want string) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		if got := h.VNPUs(); got != want {
			return fmt.Errorf("the vNPUs are %q, want %q", got, want)
		}
		return nil
	})
}

// NPUSMI returns a command of the simulated npu-smi.
func (h Host) NPUSMI(args string) *exec.Cmd {
	cmd := exec.Command(h.Simulator().NPUProgram(), strings.Fields(args)...)
	cmd.Env = testbed.Environ()
	return cmd
}

// CreateVNPU makes a vNPU on the first chip as the host's owner would.
func (h Host) CreateVNPU(template string) {
	h.T.Helper()
	must.Succeed(h.T, h.NPUSMI(fmt.Sprintf("set -t create-vnpu -i %d -c 0 -f %s", h.NPU().Card, template)))
}

// InjectNPUFaults sets the faults of the first chip.
func (h Host) InjectNPUFaults(faults simroot.NPUFaults) {
	h.T.Helper()
	must.NoError(h.T, h.Simulator().SetNPUFaults(h.NPU().UUID, faults))
}

// Release ends a grant.
func (h Host) Release(reservation api.Reservation) {
	h.T.Helper()
	must.NoError(h.T, h.Client().Release(h.T.Context(), reservation.Grant.ID))
}

// ExpectRefusal makes a request that must fail, with a reason that has all the wanted parts.
func (h Host) ExpectRefusal(request api.Request, wanted ...string) {
	h.T.Helper()
	reservation, err := h.Client().Reserve(h.T.Context(), request)
	if err == nil {
		h.T.Fatalf("%+v was granted %s", request, reservation.Granted)
	}
	must.Contain(h.T, err.Error(), wanted...)
}

// ExpectNoRoom makes a request that must fail for lack of capacity.
func (h Host) ExpectNoRoom(request api.Request) {
	h.T.Helper()
	_, err := h.Client().Reserve(h.T.Context(), request)
	must.ErrorIs(h.T, err, api.ErrNoRoom)
}

// AwaitFreeShares waits until the first device has so many free shares.
func (h Host) AwaitFreeShares(want int) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		if got := h.Status().Devices[0].FreeShares; got != want {
			return fmt.Errorf("%d shares are free, want %d", got, want)
		}
		return nil
	})
}

// CountVNPUs returns the number of vNPUs on all chips.
func (h Host) CountVNPUs() (count int) {
	npus, err := h.Simulator().NPUs()
	must.NoError(h.T, err)
	for _, npu := range npus {
		count += len(npu.VNPUs)
	}
	return count
}

// AwaitVNPUCount waits until [Host.CountVNPUs] returns want.
func (h Host) AwaitVNPUCount(want int) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		if got := h.CountVNPUs(); got != want {
			return fmt.Errorf("the chips have %d vNPUs, want %d", got, want)
		}
		return nil
	})
}
