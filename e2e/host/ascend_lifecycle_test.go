package host

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func awaitStall(h rig.Host) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		if !h.NPU().Stalled {
			return errors.New("no call has stalled")
		}
		return nil
	})
}

// reserveAside makes a request whose answer never comes.
func reserveAside(h rig.Host, request api.Request) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = h.Client().Reserve(h.T.Context(), request)
	}()
	h.T.Cleanup(func() { <-done })
}

// At every step the chip also has a vNPU of an active grant that nothing has used, and one of the host's
// owner, who makes another while the hypervisor is down. All are of the same template.
func TestAscendSurvivesAKillAtEachStep(t *testing.T) {
	t.Parallel()
	one := api.Request{Shares: 1}
	create := func(mishap simroot.FaultMode) func(rig.Host) {
		return func(h rig.Host) {
			h.InjectNPUFaults(simroot.NPUFaults{Create: mishap})
			reserveAside(h, one)
			awaitStall(h)
		}
	}
	destroy := func(mishap simroot.FaultMode) func(rig.Host) {
		return func(h rig.Host) {
			h.InjectNPUFaults(simroot.NPUFaults{Destroy: mishap})
			h.Release(h.Reserve(one))
			awaitStall(h)
		}
	}
	const before, with = "100=vir01 107=vir01", "100=vir01 106=vir01 107=vir01"
	for name, c := range map[string]struct {
		reach  func(rig.Host)
		atKill string
		lives  bool
	}{
		"admitted": {reach: func(h rig.Host) {
			h.InjectNPUFaults(simroot.NPUFaults{Condition: simroot.Hung})
			reserveAside(h, one)
			h.AwaitGrants(2)
		}, atKill: before},
		"intent recorded": {reach: create(simroot.StallBefore), atKill: before},
		"created":         {reach: create(simroot.StallAfter), atKill: with},
		"answered":        {reach: func(h rig.Host) { h.Reserve(one) }, atKill: with, lives: true},
		"rolling back": {reach: func(h rig.Host) {
			h.InjectNPUFaults(simroot.NPUFaults{Create: simroot.FailAfter, Destroy: simroot.StallBefore})
			reserveAside(h, one)
			awaitStall(h)
		}, atKill: with},
		"ended":     {reach: destroy(simroot.StallBefore), atKill: with},
		"destroyed": {reach: destroy(simroot.StallAfter), atKill: before},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := rig.StartHost(t, "310p3")
			h.CreateVNPU("vir01")
			h.Reserve(one)
			c.reach(h)
			h.Crash()
			must.Equal(t, "the vNPUs at the kill", h.VNPUs(), c.atKill)
			h.InjectNPUFaults(simroot.NPUFaults{})
			h.CreateVNPU("vir01")

			want, grants := "100=vir01 101=vir01 107=vir01", 1
			if c.lives {
				want, grants = "100=vir01 101=vir01 106=vir01 107=vir01", 2
			}
			status := h.MustStart().Status()
			must.Equal(t, "the vNPUs after a restart", h.VNPUs(), want)
			must.Equal(t, "the grants", len(status.Grants), grants)
			must.Equal(t, "the free shares", status.Devices[0].FreeShares, 5-grants)
		})
	}
}

func TestAscendFailedCreateLeavesNothing(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "310p3")
	for mishap, reason := range map[simroot.FaultMode]string{simroot.FailBefore: "-8009", simroot.FailAfter: "-8006"} {
		h.InjectNPUFaults(simroot.NPUFaults{Create: mishap})
		h.ExpectRefusal(api.Request{Shares: 4}, "device npu0 (310P3)", "template vir04", reason)
		must.Equal(t, "the vNPUs", h.VNPUs(), "")
		must.Equal(t, "the grants", len(h.Status().Grants), 0)
	}
	h.InjectNPUFaults(simroot.NPUFaults{})

	// What cannot be written down is not made.
	draft := filepath.Join(h.StateDir(), "slices.json.new")
	must.NoError(t, os.MkdirAll(filepath.Join(draft, "in the way"), 0o700))
	h.ExpectRefusal(api.Request{Shares: 4}, "slices.json")
	must.Equal(t, "the vNPUs", h.VNPUs(), "")
	must.NoError(t, os.RemoveAll(draft))

	// Nor does a tenant that fails to start keep its vNPU.
	must.Fail(t, h.Prorata("run", "--shares", "4", "--", "/no/such/program"), "granted slice 107", "cannot run")
	h.AwaitVNPUs("")
	h.Reserve(api.Request{Shares: 7})
}

func TestAscendFailedDestroyIsTriedAgain(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "310p3")
	h.InjectNPUFaults(simroot.NPUFaults{Destroy: simroot.FailBefore})
	h.Release(h.Reserve(api.Request{Shares: 4}))
	h.AwaitWarning("destroy vNPU 107: DCMI error -8009")
	h.AwaitFreeShares(3)
	h.ExpectNoRoom(api.Request{Shares: 7})

	h.InjectNPUFaults(simroot.NPUFaults{})
	h.AwaitVNPUs("")
	h.AwaitFreeShares(7)
	must.Equal(t, "the warnings", len(h.Status().Warnings), 0)
}

func TestAscendSliceOutlastsItsGrantWhileInUse(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.StartHost(t, "310p3")
	tenant, err := testbed.StartDaemon(h.Prorata("run", "--shares", "4", "--", "npu-smi", "take", "1", "wait"),
		filepath.Join(h.Dir, "tenant.log"))
	must.NoError(t, err)
	t.Cleanup(func() { _ = tenant.Stop(syscall.SIGKILL) })
	must.Eventually(t, func() error {
		if grants := h.Status().Grants; len(grants) == 0 || grants[0].Devices[0].MemoryUsedBytes == 0 {
			return errors.New(tenant.Log())
		}
		return nil
	})
	must.Succeed(t, h.Prorata("release", h.Status().Grants[0].ID))
	h.AwaitWarning("a process may still be using it")
	h.ExpectNoRoom(api.Request{Shares: 4})
	_ = tenant.Stop(syscall.SIGKILL)
	h.AwaitVNPUs("")
}

func TestAscendReserveWaitsForTheSliceThatNomadHasTakenBack(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "310p3")
	ids := h.Status().Devices[0].ShareIDs()
	h.Reserve(api.Request{ShareIDs: ids[:4]})
	h.InjectNPUFaults(simroot.NPUFaults{Destroy: simroot.FailBefore})
	granted := make(chan error, 1)
	go func() {
		_, err := h.Client().Reserve(t.Context(), api.Request{ShareIDs: ids})
		granted <- err
	}()
	h.AwaitWarning("its vNPU remains")
	h.InjectNPUFaults(simroot.NPUFaults{})
	must.NoError(t, <-granted)
	must.Equal(t, "the vNPUs under a whole chip's grant", h.VNPUs(), "")
}

func TestAscendOwnersVNPUsAreCountedAndLeftAlone(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "310p3")
	h.CreateVNPU("vir04_3c")
	h.ExpectRefusal(api.Request{Shares: 7}) // whether or not the hypervisor has noticed yet
	h.AwaitFreeShares(3)
	reservation := h.Reserve(api.Request{Shares: 2})

	// A vNPU that has only the id of ours is not ours.
	h.Crash()
	must.Succeed(t, h.NPUSMI("set -t destroy-vnpu -i 1 -c 0 -v 107"))
	must.Succeed(t, h.NPUSMI("set -t create-vnpu -i 1 -c 0 -f vir01 -v 107"))
	h.MustStart().AwaitWarning(`replaced by one with template "vir01"`)
	h.Release(reservation)
	h.AwaitFreeShares(2)
	h.Reserve(api.Request{Shares: 2})
	must.Equal(t, "the vNPUs", h.VNPUs(), "100=vir04_3c 106=vir02 107=vir01")
}

// A reboot ends every process, and Nomad then restores its tasks with the ids that they had.
func TestAscendAfterAReboot(t *testing.T) {
	t.Parallel()
	for _, driverRestores := range []bool{true, false} {
		h := rig.StartHost(t, "310p3")
		tenant, err := testbed.StartDaemon(h.Prorata("run", "--shares", "4", "--", "sleep", "600"),
			filepath.Join(h.Dir, "tenant.log"))
		must.NoError(t, err)
		t.Cleanup(func() { _ = tenant.Stop(syscall.SIGKILL) })
		h.AwaitVNPUs("107=vir04")
		h.Reserve(api.Request{ShareIDs: h.Status().Devices[0].ShareIDs()[:2]})

		h.Crash()
		_ = tenant.Stop(syscall.SIGKILL)
		must.NoError(t, os.RemoveAll(filepath.Dir(h.Socket())))
		if !driverRestores {
			must.Succeed(t, h.Prorata("sim", "fault", string(h.Simulator()), "npu0", "forget"))
		}
		must.Equal(t, "the free shares", h.MustStart().Status().Devices[0].FreeShares, 5)
		must.Equal(t, "the vNPUs", h.VNPUs(), "106=vir02")
	}
}

func TestAscendDamagedRecordDestroysNothing(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "310p3")
	reservation := h.Reserve(api.Request{Shares: 1})
	h.Crash()
	record := filepath.Join(h.StateDir(), "slices.json")
	must.NoError(t, os.Truncate(record, 30))
	must.Fail(t, h.Prorata("hypervisor", "--config", os.DevNull, "--state-dir", h.StateDir(), "--sim", h.Sim),
		"slices.json is damaged", "was not modified")

	// The ledger still knows the vNPUs of active grants.
	must.NoError(t, os.Remove(record))
	h.MustStart()
	must.Equal(t, "the vNPUs", h.VNPUs(), "107=vir01")
	h.Release(reservation)
	h.AwaitVNPUs("")
}
