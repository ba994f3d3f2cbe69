package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func (h host) awaitStall() {
	h.t.Helper()
	eventually(h.t, func() error {
		if !h.npu().Stalled {
			return errors.New("no call has stalled")
		}
		return nil
	})
}

// reserveAside makes a request whose answer never comes.
func (h host) reserveAside(request api.Request) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = h.Client().Reserve(h.t.Context(), request)
	}()
	h.t.Cleanup(func() { <-done })
}

// At every step the chip also has a vNPU of a live grant that nothing has used, and one of the host's
// owner, who makes another while the hypervisor is down. All are of the same template.
func TestAscendSurvivesAKillAtEachStep(t *testing.T) {
	t.Parallel()
	one := api.Request{Shares: 1}
	create := func(mishap simroot.Mishap) func(host) {
		return func(h host) {
			h.afflict(simroot.NPUFaults{Create: mishap})
			h.reserveAside(one)
			h.awaitStall()
		}
	}
	destroy := func(mishap simroot.Mishap) func(host) {
		return func(h host) {
			h.afflict(simroot.NPUFaults{Destroy: mishap})
			h.release(h.reserve(one))
			h.awaitStall()
		}
	}
	const before, with = "100=vir01 107=vir01", "100=vir01 106=vir01 107=vir01"
	for name, c := range map[string]struct {
		reach  func(host)
		atKill string
		lives  bool
	}{
		"admitted": {reach: func(h host) {
			h.afflict(simroot.NPUFaults{Condition: simroot.Hung})
			h.reserveAside(one)
			h.awaitGrants(2)
		}, atKill: before},
		"intent recorded": {reach: create(simroot.StallBefore), atKill: before},
		"created":         {reach: create(simroot.StallAfter), atKill: with},
		"answered":        {reach: func(h host) { h.reserve(one) }, atKill: with, lives: true},
		"rolling back": {reach: func(h host) {
			h.afflict(simroot.NPUFaults{Create: simroot.FailAfter, Destroy: simroot.StallBefore})
			h.reserveAside(one)
			h.awaitStall()
		}, atKill: with},
		"ended":     {reach: destroy(simroot.StallBefore), atKill: with},
		"destroyed": {reach: destroy(simroot.StallAfter), atKill: before},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHost(t, "310p3")
			h.byHand("vir01")
			h.reserve(one)
			c.reach(h)
			h.crash()
			equal(t, "the vNPUs at the kill", h.vnpus(), c.atKill)
			h.afflict(simroot.NPUFaults{})
			h.byHand("vir01")

			want, grants := "100=vir01 101=vir01 107=vir01", 1
			if c.lives {
				want, grants = "100=vir01 101=vir01 106=vir01 107=vir01", 2
			}
			status := h.start().status()
			equal(t, "the vNPUs after a restart", h.vnpus(), want)
			equal(t, "the grants", len(status.Grants), grants)
			equal(t, "the free shares", status.Devices[0].FreeShares, 5-grants)
		})
	}
}

func TestAscendFailedCreateLeavesNothing(t *testing.T) {
	t.Parallel()
	h := startHost(t, "310p3")
	for mishap, reason := range map[simroot.Mishap]string{simroot.FailBefore: "-8009", simroot.FailAfter: "-8006"} {
		h.afflict(simroot.NPUFaults{Create: mishap})
		h.refuse(api.Request{Shares: 4}, "device npu0 (310P3): create a vNPU of template vir04", reason)
		equal(t, "the vNPUs", h.vnpus(), "")
		equal(t, "the grants", len(h.status().Grants), 0)
	}
	h.afflict(simroot.NPUFaults{})

	// What cannot be written down is not made.
	draft := filepath.Join(h.StateDir(), "slices.json.new")
	check(t, os.MkdirAll(filepath.Join(draft, "in the way"), 0o700))
	h.refuse(api.Request{Shares: 4}, "write the record of slices")
	equal(t, "the vNPUs", h.vnpus(), "")
	check(t, os.RemoveAll(draft))

	// Nor does a tenant that fails to start keep its vNPU.
	fail(t, h.Prorata("run", "--shares", "4", "--", "/no/such/program"), "granted slice 107", "cannot run")
	h.awaitVNPUs("")
	h.reserve(api.Request{Shares: 7})
}

func TestAscendFailedDestroyIsTriedAgain(t *testing.T) {
	t.Parallel()
	h := startHost(t, "310p3")
	h.afflict(simroot.NPUFaults{Destroy: simroot.FailBefore})
	h.release(h.reserve(api.Request{Shares: 4}))
	h.awaitWarning("destroy vNPU 107: DCMI error -8009")
	h.awaitFreeShares(3)
	h.refuse(api.Request{Shares: 7}, "no room")

	h.afflict(simroot.NPUFaults{})
	h.awaitVNPUs("")
	h.awaitFreeShares(7)
	equal(t, "the warnings", len(h.status().Warnings), 0)
}

func TestAscendSliceOutlastsItsGrantWhileInUse(t *testing.T) {
	t.Parallel()
	needRoot(t)
	h := startHost(t, "310p3")
	tenant, err := testbed.StartDaemon(h.Prorata("run", "--shares", "4", "--", "npu-smi", "take", "1", "wait"), filepath.Join(h.Dir, "tenant.log"))
	check(t, err)
	t.Cleanup(func() { _ = tenant.Stop(syscall.SIGKILL) })
	eventually(t, func() error {
		if grants := h.status().Grants; len(grants) == 0 || grants[0].Devices[0].MemoryUsedBytes == 0 {
			return errors.New(tenant.Log())
		}
		return nil
	})
	succeed(t, h.Prorata("release", h.status().Grants[0].ID))
	h.awaitWarning("a process may still be using it")
	h.refuse(api.Request{Shares: 4}, "no room")
	_ = tenant.Stop(syscall.SIGKILL)
	h.awaitVNPUs("")
}

func TestAscendReserveWaitsForTheSliceThatNomadHasTakenBack(t *testing.T) {
	t.Parallel()
	h := startHost(t, "310p3")
	ids := h.status().Devices[0].ShareIDs()
	h.reserve(api.Request{ShareIDs: ids[:4]})
	h.afflict(simroot.NPUFaults{Destroy: simroot.FailBefore})
	granted := make(chan error, 1)
	go func() {
		_, err := h.Client().Reserve(t.Context(), api.Request{ShareIDs: ids})
		granted <- err
	}()
	h.awaitWarning("its slice stays")
	h.afflict(simroot.NPUFaults{})
	check(t, <-granted)
	equal(t, "the vNPUs under a whole chip's grant", h.vnpus(), "")
}

func TestAscendOwnersVNPUsAreCountedAndLeftAlone(t *testing.T) {
	t.Parallel()
	h := startHost(t, "310p3")
	h.byHand("vir04_3c")
	h.refuse(api.Request{Shares: 7}) // whether or not the hypervisor has noticed yet
	h.awaitFreeShares(3)
	reservation := h.reserve(api.Request{Shares: 2})

	// A vNPU that has only the id of ours is not ours.
	h.crash()
	succeed(t, h.npuSMI("set -t destroy-vnpu -i 1 -c 0 -v 107"))
	succeed(t, h.npuSMI("set -t create-vnpu -i 1 -c 0 -f vir01 -v 107"))
	h.start().awaitWarning(`has been replaced by one of template "vir01"`)
	h.release(reservation)
	h.awaitFreeShares(2)
	h.reserve(api.Request{Shares: 2})
	equal(t, "the vNPUs", h.vnpus(), "100=vir04_3c 106=vir02 107=vir01")
}

// A reboot ends every process, and Nomad then restores its tasks with the ids that they had.
func TestAscendAfterAReboot(t *testing.T) {
	t.Parallel()
	for _, driverRestores := range []bool{true, false} {
		h := startHost(t, "310p3")
		tenant, err := testbed.StartDaemon(h.Prorata("run", "--shares", "4", "--", "sleep", "600"), filepath.Join(h.Dir, "tenant.log"))
		check(t, err)
		t.Cleanup(func() { _ = tenant.Stop(syscall.SIGKILL) })
		h.awaitVNPUs("107=vir04")
		h.reserve(api.Request{ShareIDs: h.status().Devices[0].ShareIDs()[:2]})

		h.crash()
		_ = tenant.Stop(syscall.SIGKILL)
		check(t, os.RemoveAll(filepath.Dir(h.Socket())))
		if !driverRestores {
			succeed(t, h.Prorata("sim", "fault", string(h.simulator()), "npu0", "forget"))
		}
		equal(t, "the free shares", h.start().status().Devices[0].FreeShares, 5)
		equal(t, "the vNPUs", h.vnpus(), "106=vir02")
	}
}

func TestAscendDamagedRecordDestroysNothing(t *testing.T) {
	t.Parallel()
	h := startHost(t, "310p3")
	reservation := h.reserve(api.Request{Shares: 1})
	h.crash()
	record := filepath.Join(h.StateDir(), "slices.json")
	check(t, os.Truncate(record, 30))
	fail(t, h.Prorata("hypervisor", "--config", os.DevNull, "--state-dir", h.StateDir(), "--sim", h.Sim), "slices.json is damaged", "was left as it is")

	// The ledger still knows the slices of live grants.
	check(t, os.Remove(record))
	h.start()
	equal(t, "the vNPUs", h.vnpus(), "107=vir01")
	h.release(reservation)
	h.awaitVNPUs("")
}
