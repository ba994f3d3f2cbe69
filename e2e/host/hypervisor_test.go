package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// secondHypervisor returns the command for another hypervisor beside the host's own.
func secondHypervisor(h rig.Host, stateDir, socket string) *exec.Cmd {
	cmd := h.Prorata("hypervisor", "--config", os.DevNull, "--sim", h.Sim, "--state-dir", stateDir)
	cmd.Env = append(cmd.Env, "PRORATA_SOCKET="+socket)
	return cmd
}

func TestTenantsOutliveTheHypervisor(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	shares := h.Status().Devices[0].ShareIDs()
	nomads := h.Reserve(api.Request{ShareIDs: shares[:25]})
	stays, leaves := h.RunProbe("--memory", "8GiB"), h.RunProbe("--memory", "2GiB")
	stays.Do("take=5GiB")
	leaves.Do("info")
	before := h.AwaitGrants(3)

	h.Crash()
	stays.HasExactly(3*rig.GiB - rig.ContextBytes)
	// A new process has nobody to measure its context, and goes by an estimate.
	h.Probe(nomads).HasExactly(25*rig.H100Share - 512*rig.MiB)
	leaves.Finish()

	h.MustStart()
	after := h.AwaitGrants(2)
	for _, grant := range after {
		if !slices.ContainsFunc(before, func(g api.Grant) bool { return g.ID == grant.ID }) {
			t.Fatalf("grant %s is new", grant.ID)
		}
	}
	must.Equal(t, "memory in use", after[1].Devices[0].MemoryUsedBytes, 5*rig.GiB+rig.ContextBytes)
	must.Equal(t, "free memory", h.Status().Devices[0].FreeMemoryBytes, rig.H100Bytes-25*rig.H100Share-8*rig.GiB)
	stays.HasExactly(3*rig.GiB - rig.ContextBytes)
	must.Equal(t, "the simulator's count", h.Held(), 5*rig.GiB+2*rig.ContextBytes)
}

func TestNoAnsweredReserveIsLostToAKill(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:8")
	var given []string
	for round := range 5 {
		answers := make(chan string)
		go func() {
			defer close(answers)
			for {
				reservation, err := h.Client().Reserve(t.Context(), api.Request{MemoryBytes: rig.MiB})
				if err != nil {
					return
				}
				answers <- reservation.Grant.ID
			}
		}()
		for id := range answers {
			given = append(given, id)
			if len(given)%10 == 0 {
				time.Sleep(time.Duration(round) * 300 * time.Microsecond) // into the next call
				break
			}
		}
		h.Crash()
		for id := range answers {
			given = append(given, id)
		}
		grants := h.MustStart().Status().Grants
		for _, id := range given {
			if !slices.ContainsFunc(grants, func(g api.Grant) bool { return g.ID == id }) {
				t.Fatalf("grant %s was lost in round %d", id, round)
			}
		}
		dirs, err := filepath.Glob(filepath.Join(h.Dir, "run", "control.grants", "*-*"))
		must.NoError(t, err)
		must.Equal(t, "directories", len(dirs), len(grants))
	}
}

func TestNomadsGrantsGetTheirDirectoriesBackWhenRunIsWiped(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{ShareIDs: h.Status().Devices[0].ShareIDs()[:10]})
	h.Crash()
	must.NoError(t, os.RemoveAll(filepath.Dir(h.Socket())))
	h.Probe(grant).Expect(testbed.NoDevice, "info")
	h.MustStart().Probe(grant).HasExactly(10*rig.H100Share - rig.ContextBytes)
}

func TestOnlyOneHypervisorHasAHome(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	p := h.RunProbe("--shares", "10")
	p.Do("info")
	must.Fail(t, secondHypervisor(h, h.StateDir(), filepath.Join(h.Dir, "other.sock")), h.StateDir(),
		"another hypervisor is using it")
	must.Fail(t, secondHypervisor(h, filepath.Join(h.Dir, "other"), h.Socket()), h.Socket(),
		"another hypervisor is using it")
	h.AwaitGrants(1)

	must.NoError(t, h.Stop(syscall.SIGTERM))
	if _, err := os.Stat(h.Socket()); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a clean stop left the socket: %v", err)
	}
	// Started with the wrong state directory, it must not take active grants for leftovers.
	must.Fail(t, secondHypervisor(h, filepath.Join(h.Dir, "other"), h.Socket()), "not in the ledger")
	p.HasExactly(10*rig.H100Share - rig.ContextBytes)
}

func TestADamagedLedgerIsNeverReset(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	h.Reserve(api.Request{Shares: 10})
	h.Crash()
	path := filepath.Join(h.StateDir(), "ledger.json")
	good, err := os.ReadFile(path)
	must.NoError(t, err)

	must.NoError(t, os.WriteFile(path, good[:len(good)/2], 0o600))
	must.Fail(t, secondHypervisor(h, h.StateDir(), h.Socket()), path, "is damaged", "restore it")
	left, err := os.ReadFile(path)
	must.NoError(t, err)
	must.Equal(t, "the file", string(left), string(good[:len(good)/2]))

	must.NoError(t, os.WriteFile(path, good, 0o600))
	h.MustStart().AwaitGrants(1)
}

func TestAFullDiskRefusesGrantsAndLosesNone(t *testing.T) {
	t.Parallel()
	need.Root(t)
	for _, disk := range []string{"state", "run"} {
		t.Run(disk, func(t *testing.T) {
			h := rig.NewHost(t, "h100:1")
			dir := filepath.Join(h.Dir, disk)
			rig.MountTmpfs(t, dir, "8m")
			h.MustStart()
			p, released := h.RunProbe("--memory", "4GiB"), h.Reserve(api.Request{Shares: 10})
			p.Do("info")

			filler := rig.FillDisk(t, dir)
			must.Fail(t, h.Prorata("run", "--shares", "1", "true"), dir, "no space left on device")
			h.AwaitGrants(2)
			p.HasExactly(4*rig.GiB - rig.ContextBytes)
			newProcess := h.Probe(released) // it is the first to write to its grant's files
			newProcess.HasExactly(10*rig.H100Share - rig.ContextBytes)
			newProcess.Finish()
			must.Succeed(t, h.Prorata("release", released.Grant.ID))
			if disk == "state" {
				must.Contain(t, must.Succeed(t, h.Prorata("status")), "warning:", "ledger.json", "no space left")
			}

			must.NoError(t, os.Remove(filler))
			must.Succeed(t, h.Prorata("run", "--shares", "1", "true"))
			h.Crash()
			must.Equal(t, "the survivor", h.MustStart().AwaitGrants(1)[0].Process.PID, p.Cmd.Process.Pid)
		})
	}
}

func TestOnlyRootAndTheGroupCanUseTheSocket(t *testing.T) {
	t.Parallel()
	need.Root(t)
	const group = 4242
	h := rig.NewHost(t, "h100:1").Public().MustStart()
	must.Fail(t, rig.AsNobody(h.Prorata("status"), group), "permission denied", "socketGroup")

	h.Crash()
	h.Config = fmt.Sprint("socketGroup: ", group)
	h.MustStart()
	must.Fail(t, rig.AsNobody(h.Prorata("status")), "permission denied", "socketGroup")
	output := must.Succeed(t, rig.AsNobody(h.Prorata("run", "--memory", "2GiB", "--", h.Tree.Probe(), "info"), group))
	must.Equal(t, "a member's total", testbed.ParseSteps(output)[0].Number("total"), 2*rig.GiB)

	// A member can reach no grant but its own, and cannot raise its own limit.
	roots := h.Reserve(api.Request{Shares: 1})
	must.Fail(t, rig.AsNobody(h.Prorata("release", roots.Grant.ID), group), "belongs to another user")
	must.Fail(t, rig.AsNobody(exec.Command("ls", filepath.Join(h.Dir, "run", "control.grants")), group), "denied")
	raise := `echo >> "$(env | sed -n 's/^PRORATA_GRANT_[^=]*=//p')/limits"`
	must.Fail(t, rig.AsNobody(h.Prorata("run", "--shares", "1", "--", "sh", "-c", raise), group), "limits", "denied")
}

func TestTheHypervisorRunsWithoutRoot(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.NewHost(t, "h100:1").Public()
	must.NoError(t, os.Chown(h.Dir, rig.Nobody, rig.Nobody))
	script := `"$0" hypervisor --config /dev/null --sim h100:1 --state-dir "$2" & trap 'kill $!; wait' EXIT
		for _ in $(seq 600); do "$0" status >/dev/null 2>&1 && break; sleep 0.1; done
		"$0" run --shares 25 -- "$1" info`
	cmd := exec.Command("sh", "-c", script, h.Tree.Program("prorata"), h.Tree.Probe(), h.StateDir())
	cmd.Env = h.Prorata().Env
	result := must.Run(t, rig.AsNobody(cmd))
	must.Contain(t, result.Stdout, fmt.Sprint("total=", 25*rig.H100Share))
	if strings.Contains(result.Stderr, "WARN") {
		t.Fatalf("it warned:\n%s", result.Stderr)
	}
}

func TestMemoryOfAnEndedGrantIsNotFreeUntilItIs(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	shares := h.Status().Devices[0].ShareIDs()
	linger := func() (api.Reservation, *rig.Probe) {
		grant := h.Reserve(api.Request{ShareIDs: shares[:90]})
		p := h.Probe(grant)
		p.Do("take=70GiB")
		must.Eventually(t, func() error {
			if h.Status().Grants[0].Devices[0].MemoryMeasuredBytes < 70*rig.GiB {
				return errors.New("the tenant has not been measured")
			}
			return nil
		})
		return grant, p
	}

	grant, p := linger()
	must.Succeed(t, h.Prorata("release", grant.Grant.ID))
	must.Equal(t, "free memory", h.Status().Devices[0].FreeMemoryBytes, rig.H100Bytes-70*rig.GiB-rig.ContextBytes)
	must.Fail(t, h.Prorata("run", "--shares", "50", "true"), "has 11 of 100 shares free")
	p.Finish()
	must.Succeed(t, h.Prorata("run", "--shares", "100", "true"))

	// Nomad gives the shares to a new task while the old one is still stopping.
	_, p = linger()
	next := make(chan api.Reservation)
	go func() {
		reservation, _ := h.Client().Reserve(t.Context(), api.Request{ShareIDs: shares[:90]})
		next <- reservation
	}()
	h.AwaitGrants(0)
	p.OutOfMemory("take=1MiB")
	p.Finish()
	h.Probe(<-next).Do("take=70GiB")
}
