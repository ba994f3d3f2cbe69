package e2e

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// npu returns the simulator's own account of the first chip.
func (h host) npu() simroot.NPUTruth {
	h.t.Helper()
	npus, err := h.simulator().NPUs()
	check(h.t, err)
	return npus[0]
}

// vnpus returns those that the first chip really has, as in "100=vir01 107=vir02".
func (h host) vnpus() string {
	h.t.Helper()
	var list []string
	all := h.npu().VNPUs
	for _, id := range slices.Sorted(maps.Keys(all)) {
		list = append(list, fmt.Sprintf("%d=%s", id, all[id]))
	}
	return strings.Join(list, " ")
}

func (h host) awaitVNPUs(want string) {
	h.t.Helper()
	eventually(h.t, func() error {
		if got := h.vnpus(); got != want {
			return fmt.Errorf("the vNPUs are %q, want %q", got, want)
		}
		return nil
	})
}

func (h host) npuSMI(args string) *exec.Cmd {
	cmd := exec.Command(h.simulator().NPUProgram(), strings.Fields(args)...)
	cmd.Env = testbed.Environ()
	return cmd
}

// byHand makes a vNPU on the first chip as the host's owner would.
func (h host) byHand(template string) {
	h.t.Helper()
	succeed(h.t, h.npuSMI(fmt.Sprintf("set -t create-vnpu -i %d -c 0 -f %s", h.npu().Card, template)))
}

func (h host) afflict(faults simroot.NPUFaults) {
	h.t.Helper()
	check(h.t, h.simulator().SetNPUFaults(h.npu().UUID, faults))
}

func (h host) release(reservation api.Reservation) {
	h.t.Helper()
	check(h.t, h.Client().Release(h.t.Context(), reservation.Grant.ID))
}

// refuse makes a request that must fail, with a reason that has all the wanted parts.
func (h host) refuse(request api.Request, wanted ...string) {
	h.t.Helper()
	reservation, err := h.Client().Reserve(h.t.Context(), request)
	if err == nil {
		h.t.Fatalf("%+v was granted %s", request, reservation.Granted)
	}
	contains(h.t, err.Error(), wanted...)
}

func (h host) awaitFreeShares(want int) {
	h.t.Helper()
	eventually(h.t, func() error {
		if got := h.status().Devices[0].FreeShares; got != want {
			return fmt.Errorf("%d shares are free, want %d", got, want)
		}
		return nil
	})
}

func (h host) countVNPUs() (count int) {
	npus, err := h.simulator().NPUs()
	check(h.t, err)
	for _, npu := range npus {
		count += len(npu.VNPUs)
	}
	return count
}

func (h host) awaitVNPUCount(want int) {
	h.t.Helper()
	eventually(h.t, func() error {
		if got := h.countVNPUs(); got != want {
			return fmt.Errorf("the chips have %d vNPUs, want %d", got, want)
		}
		return nil
	})
}
