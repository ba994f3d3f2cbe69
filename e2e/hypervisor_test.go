package e2e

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
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// second returns the command for another hypervisor beside the host's own.
func (h host) second(stateDir, socket string) *exec.Cmd {
	cmd := h.Prorata("hypervisor", "--config", os.DevNull, "--sim", h.Sim, "--state-dir", stateDir)
	cmd.Env = append(cmd.Env, "PRORATA_SOCKET="+socket)
	return cmd
}

func TestTenantsOutliveTheHypervisor(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	shares := h.status().Devices[0].ShareIDs()
	nomads := h.reserve(api.Request{ShareIDs: shares[:25]})
	stays, leaves := h.runProbe("--memory", "8GiB"), h.runProbe("--memory", "2GiB")
	stays.do("take=5GiB")
	leaves.do("info")
	before := h.awaitGrants(3)

	h.crash()
	stays.hasExactly(3*GiB - contextBytes)
	// A new process has nobody to measure its context, and goes by an estimate.
	h.probe(nomads).hasExactly(25*h100Share - 512*MiB)
	leaves.finish()

	h.start()
	after := h.awaitGrants(2)
	for _, grant := range after {
		if !slices.ContainsFunc(before, func(g api.Grant) bool { return g.ID == grant.ID }) {
			t.Fatalf("grant %s is new", grant.ID)
		}
	}
	equal(t, "memory in use", after[1].Devices[0].MemoryUsedBytes, 5*GiB+contextBytes)
	equal(t, "free memory", h.status().Devices[0].FreeMemoryBytes, h100Bytes-25*h100Share-8*GiB)
	stays.hasExactly(3*GiB - contextBytes)
	equal(t, "the simulator's count", h.held(), 5*GiB+2*contextBytes)
}

func TestNoAnsweredReserveIsLostToAKill(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:8")
	var given []string
	for round := range 5 {
		answers := make(chan string)
		go func() {
			defer close(answers)
			for {
				reservation, err := h.Client().Reserve(t.Context(), api.Request{MemoryBytes: MiB})
				if err != nil {
					return
				}
				answers <- reservation.Grant.ID
			}
		}()
		for id := range answers {
			if given = append(given, id); len(given)%10 == 0 {
				time.Sleep(time.Duration(round) * 300 * time.Microsecond) // into the next call
				break
			}
		}
		h.crash()
		for id := range answers {
			given = append(given, id)
		}
		grants := h.start().status().Grants
		for _, id := range given {
			if !slices.ContainsFunc(grants, func(g api.Grant) bool { return g.ID == id }) {
				t.Fatalf("grant %s was lost in round %d", id, round)
			}
		}
		folders, err := filepath.Glob(filepath.Join(h.Dir, "run", "control.grants", "*-*"))
		check(t, err)
		equal(t, "folders", len(folders), len(grants))
	}
}

func TestNomadsGrantsGetTheirFoldersBackWhenRunIsWiped(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{ShareIDs: h.status().Devices[0].ShareIDs()[:10]})
	h.crash()
	check(t, os.RemoveAll(filepath.Dir(h.Socket())))
	h.probe(grant).expect(testbed.NoDevice, "info")
	h.start().probe(grant).hasExactly(10*h100Share - contextBytes)
}

func TestOnlyOneHypervisorHasAHome(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	p := h.runProbe("--shares", "10")
	p.do("info")
	fail(t, h.second(h.StateDir(), filepath.Join(h.Dir, "other.sock")), h.StateDir(), "another hypervisor is using it")
	fail(t, h.second(filepath.Join(h.Dir, "other"), h.Socket()), h.Socket(), "another hypervisor is using it")
	h.awaitGrants(1)

	check(t, h.Stop(syscall.SIGTERM))
	if _, err := os.Stat(h.Socket()); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a clean stop left the socket: %v", err)
	}
	// Started with the wrong state folder, it must not take live grants for leftovers.
	fail(t, h.second(filepath.Join(h.Dir, "other"), h.Socket()), "in use but not in the ledger")
	p.hasExactly(10*h100Share - contextBytes)
}

func TestADamagedLedgerIsNeverReset(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	h.reserve(api.Request{Shares: 10})
	h.crash()
	path := filepath.Join(h.StateDir(), "ledger.json")
	good, err := os.ReadFile(path)
	check(t, err)

	check(t, os.WriteFile(path, good[:len(good)/2], 0o600))
	fail(t, h.second(h.StateDir(), h.Socket()), path, "is damaged", "restore it")
	left, err := os.ReadFile(path)
	check(t, err)
	equal(t, "the file", string(left), string(good[:len(good)/2]))

	check(t, os.WriteFile(path, good, 0o600))
	h.start().awaitGrants(1)
}

func TestAFullDiskRefusesGrantsAndLosesNone(t *testing.T) {
	t.Parallel()
	needRoot(t)
	for _, folder := range []string{"state", "run"} {
		t.Run(folder, func(t *testing.T) {
			h := newHost(t, "h100:1")
			dir := filepath.Join(h.Dir, folder)
			mountTmpfs(t, dir, "8m")
			h.start()
			p, released := h.runProbe("--memory", "4GiB"), h.reserve(api.Request{Shares: 10})
			p.do("info")

			filler := fill(t, dir)
			fail(t, h.Prorata("run", "--shares", "1", "true"), dir, "no space left on device")
			h.awaitGrants(2)
			p.hasExactly(4*GiB - contextBytes)
			newcomer := h.probe(released) // it is the first to write to its grant's files
			newcomer.hasExactly(10*h100Share - contextBytes)
			newcomer.finish()
			succeed(t, h.Prorata("release", released.Grant.ID))
			if folder == "state" {
				contains(t, succeed(t, h.Prorata("status")), "no grant can be made", "no space left")
			}

			check(t, os.Remove(filler))
			succeed(t, h.Prorata("run", "--shares", "1", "true"))
			h.crash()
			equal(t, "the survivor", h.start().awaitGrants(1)[0].Process.PID, p.cmd.Process.Pid)
		})
	}
}

func TestOnlyRootAndTheGroupCanUseTheSocket(t *testing.T) {
	t.Parallel()
	needRoot(t)
	const group = 4242
	h := newHost(t, "h100:1").public().start()
	fail(t, asNobody(h.Prorata("status"), group), "closed to this user")

	h.crash()
	h.Config = fmt.Sprint("socketGroup: ", group)
	h.start()
	fail(t, asNobody(h.Prorata("status")), "closed to this user")
	output := succeed(t, asNobody(h.Prorata("run", "--memory", "2GiB", "--", h.Tree.Probe(), "info"), group))
	equal(t, "a member's total", testbed.ParseSteps(output)[0].Number("total"), 2*GiB)

	// A member can reach no grant but its own, and cannot raise its own limit.
	roots := h.reserve(api.Request{Shares: 1})
	fail(t, asNobody(h.Prorata("release", roots.Grant.ID), group), "belongs to another user")
	fail(t, asNobody(exec.Command("ls", filepath.Join(h.Dir, "run", "control.grants")), group), "denied")
	raise := `echo >> "$(env | sed -n 's/^PRORATA_GRANT_[^=]*=//p')/limits"`
	fail(t, asNobody(h.Prorata("run", "--shares", "1", "--", "sh", "-c", raise), group), "limits", "denied")
}

func TestTheHypervisorRunsWithoutRoot(t *testing.T) {
	t.Parallel()
	needRoot(t)
	h := newHost(t, "h100:1").public()
	check(t, os.Chown(h.Dir, nobody, nobody))
	script := `"$0" hypervisor --config /dev/null --sim h100:1 --state-dir "$2" & trap 'kill $!; wait' EXIT
		for _ in $(seq 600); do "$0" status >/dev/null 2>&1 && break; sleep 0.1; done
		"$0" run --shares 25 -- "$1" info`
	cmd := exec.Command("sh", "-c", script, h.Tree.Program("prorata"), h.Tree.Probe(), h.StateDir())
	cmd.Env = h.Prorata().Env
	result := run(t, asNobody(cmd))
	contains(t, result.stdout, fmt.Sprint("total=", 25*h100Share))
	if strings.Contains(result.stderr, "WARN") {
		t.Fatalf("it warned:\n%s", result.stderr)
	}
}

func TestMemoryOfAnEndedGrantIsNotFreeUntilItIs(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	shares := h.status().Devices[0].ShareIDs()
	linger := func() (api.Reservation, *probe) {
		grant := h.reserve(api.Request{ShareIDs: shares[:90]})
		p := h.probe(grant)
		p.do("take=70GiB")
		eventually(t, func() error {
			if h.status().Grants[0].Devices[0].MemoryMeasuredBytes < 70*GiB {
				return errors.New("the tenant has not been measured")
			}
			return nil
		})
		return grant, p
	}

	grant, p := linger()
	succeed(t, h.Prorata("release", grant.Grant.ID))
	equal(t, "free memory", h.status().Devices[0].FreeMemoryBytes, h100Bytes-70*GiB-contextBytes)
	fail(t, h.Prorata("run", "--shares", "50", "true"), "has 11 of 100 shares free")
	p.finish()
	succeed(t, h.Prorata("run", "--shares", "100", "true"))

	// Nomad gives the shares to a new task while the old one is still stopping.
	_, p = linger()
	next := make(chan api.Reservation)
	go func() {
		reservation, _ := h.Client().Reserve(t.Context(), api.Request{ShareIDs: shares[:90]})
		next <- reservation
	}()
	h.awaitGrants(0)
	p.refused("take=1MiB")
	p.finish()
	h.probe(<-next).do("take=70GiB")
}
