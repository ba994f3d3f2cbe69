package e2e

// These tests have wide margins, and must pass on a machine that is busy with others. A limit is
// a bound that no load can break, and anything else is waited for. compute_bench_test.go has the figures.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// expectBusy waits until loads are together busy for between two percentages, over a second.
func (h host) expectBusy(least, most float64, loads ...load) {
	h.t.Helper()
	eventually(h.t, func() error {
		var busy float64
		for _, used := range h.watch(time.Second, loads...) {
			busy += used.busy
		}
		if busy < least || busy > most {
			return fmt.Errorf("%v is busy for %.1f%% of the time, want %g to %g", loads[0].Args, busy, least, most)
		}
		return nil
	})
}

// expectCap shows that loads get about their limit, and that over their whole life they have had no more.
func (h host) expectCap(limit float64, began time.Time, loads ...load) {
	h.t.Helper()
	h.expectBusy(limit*0.6, limit*1.3, loads...)
	truth, err := h.simulator().Truth()
	check(h.t, err)
	// What it may have saved, and a kernel or two.
	most := time.Duration(limit/100*1.1*float64(time.Since(began)+100*time.Millisecond)) + 40*time.Millisecond
	if busy := truth[0].TotalBusy; busy > most {
		h.t.Fatalf("%v was busy for %v in %v", loads[0].Args, busy, time.Since(began))
	}
}

func TestStubCapsEveryWayToLaunch(t *testing.T) {
	t.Parallel()
	cases := []string{
		"way=multi_device", "way=old", "way=old_grid", "way=old_async", "way=recapture ns=30000",
		"ns=20000 grid=65536", "ns=20000000", "ns=20000 long=10000000", "streams=3", "streams=40", "threads=3", "threads=3 ptsz=1", "burst=1",
	}
	for _, way := range []string{"kernel", "extended", "cooperative", "graph"} {
		cases = append(cases, "way="+way, "way="+way+" ptsz=1")
	}
	for _, settings := range cases {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			h := startHost(t, "h100:1")
			began, l := time.Now(), h.load(settings, h.reserve(compute(10, 10)))
			h.expectCap(10, began, l)
			check(t, l.Finish())
		})
	}
}

func TestStubHoldsBackFillsAndCopies(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	for _, settings := range []string{"way=fill", "way=fill ptsz=1", "way=copy", "way=copy ptsz=1"} {
		// The simulator's copies take far longer on the host than on the device, so only a tiny limit bites.
		grant := h.reserve(compute(0.01, 0.01))
		l := h.load(settings, grant)
		eventually(t, func() error {
			if holding := h.grant(grant).Devices[0]; holding.HeldSeconds == 0 || holding.MeteredSeconds == 0 {
				return fmt.Errorf("%s was not held back: %+v", settings, holding)
			}
			return nil
		})
		l.Kill()
	}
}

func TestStubCapIsForTheWholeTenant(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(host) []load{
		"processes": func(h host) []load {
			grant := h.reserve(compute(20, 20))
			return []load{h.load("ns=50000", grant), h.load("", grant), h.load("ns=8000000", grant)}
		},
		"two grants": func(h host) []load {
			return []load{h.load("", h.reserve(compute(10, 0)), h.reserve(compute(10, 20)), h.reserve(compute(10, 20)))}
		},
		"a whole card": func(h host) []load {
			return []load{h.startLoad(h.Prorata("run", "--shares", "100", "--compute-limit", "20", "--", h.LoadProgram()))}
		},
		"no hypervisor": func(h host) []load {
			grant := h.reserve(compute(20, 20))
			h.crash()
			return []load{h.load("", grant)}
		},
		"a usage file of the first release": func(h host) []load {
			grant := h.reserve(compute(20, 20))
			check(h.t, os.Truncate(filepath.Join(grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID], "usage"), 64+64+64*256))
			return []load{h.load("", grant)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHost(t, "h100:1")
			h.expectCap(20, time.Now(), start(h)...)
		})
	}
}

func TestStubCapOutlastsProcessesAndContexts(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	program, grant := h.buildC("launches.c", "launches", h.driverLibraries()[0]), []api.Reservation{h.reserve(compute(10, 10))}
	// A forked child abandons its parent's tables on purpose, since another thread may have been changing them.
	const forking = `ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0 "$0" fork`
	for _, script := range []string{`for i in 1 2 3 4 5 6; do "$0" once; done`, `"$0" contexts`, forking} {
		began := time.Now()
		succeed(t, under(grant, "sh", "-ec", script, program))
		// Five of its six kernels of 40 ms are paid for before the last, less what it had saved.
		if took := time.Since(began); took < 1500*time.Millisecond {
			t.Errorf("%s took only %v", script, took)
		}
	}
}

func TestStubLetsByALaunchThatAKernelWaitsFor(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	succeed(t, under([]api.Reservation{h.reserve(compute(10, 0))}, h.buildC("launches.c", "launches", h.driverLibraries()[0]), "stuck"))
}

func TestStubBoundsWorkThatItHasMisjudged(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	program := h.buildC("launches.c", "launches", h.driverLibraries()[0])
	for name, most := range map[string]int{"warm-up": 20, "new-grids": 8} {
		count, err := strconv.Atoi(succeed(t, under([]api.Reservation{h.reserve(compute(10, 90))}, program, name)))
		if check(t, err); count > most {
			t.Errorf("with %s, %d long kernels were let in at once", name, count)
		}
	}
}

func TestStubGetsATurnForAnExitHandler(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	h.load("", h.reserve(compute(30, 0)))
	h.load("", h.reserve(compute(30, 0)))
	h.awaitTurns(true)
	succeed(t, under([]api.Reservation{h.reserve(compute(30, 0))}, "timeout", "60", h.buildC("launches.c", "launches", h.driverLibraries()[0]), "exit"))
}

func threads(l load) int {
	return len(filesMatching(l.h.t, fmt.Sprintf("/proc/%d/task/*", l.Process.Pid)))
}

func TestALoneTenantTakesNoTurns(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	h.reserve(compute(50, 0)) // and never used
	grant := h.reserve(compute(10, 0))
	l := h.load("", grant)
	h.expectBusy(90, 101, l)
	equal(t, "arbitrated", h.status().Devices[0].Arbitrated, false)
	equal(t, "the time held back", h.grant(grant).Devices[0].HeldSeconds, 0)
	equal(t, "its threads", threads(l), 2)
	// Its queue has room for more than a second of these.
	if ahead := time.Duration(l.ask().Number("asked")) - h.busy(l); ahead > 600*time.Millisecond {
		t.Errorf("it has %v of work in flight", ahead)
	}
}

func (h host) busy(l load) time.Duration {
	truth, err := h.simulator().Truth()
	check(h.t, err)
	return truth[0].Busy[l.Process.Pid]
}

func (h host) grant(reservation api.Reservation) api.Grant {
	h.t.Helper()
	for _, grant := range h.status().Grants {
		if grant.ID == reservation.Grant.ID {
			return grant
		}
	}
	h.t.Fatalf("grant %s has ended", reservation.Grant.ID)
	return api.Grant{}
}

func TestStubTakesTurnsByEachScheduler(t *testing.T) {
	t.Parallel()
	for scheduler, second := range map[string][2]float64{"Fair": {65, 90}, "FIFO": {25, 45}, "mlfq": {35, 60}} {
		t.Run(scheduler, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, "h100:1")
			h.Args = []string{"--scheduler", scheduler, "--sock_path", filepath.Join(h.Dir, "sockets")}
			h.start()
			equal(t, "the scheduler", h.status().Scheduler, strings.ToLower(scheduler))
			first := h.load("ns=2000000", h.reserve(compute(10, 0)))
			first.awaitLaunches(10)
			// The two grants add up to 40%.
			late := h.load("ns=7000000", h.reserve(compute(5, 0)), h.reserve(compute(35, 0)))
			equal(t, "the sockets", len(filesMatching(t, h.Dir, "sockets/*/*/socket")), 3)
			h.awaitTurns(true)
			h.expectBusy(second[0], second[1], late)
			check(t, late.Finish())
			h.awaitTurns(false)
			h.expectBusy(90, 101, first)
		})
	}
	fail(t, newHost(t, "").Prorata("hypervisor", "--scheduler", "random1"), "fair, fifo or mlfq")
}

func TestNobodyWaitsForEver(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(host, load){
		"a stopped tenant":     func(h host, l load) { check(h.t, l.Process.Signal(syscall.SIGSTOP)) },
		"a killed tenant":      func(_ host, l load) { l.Kill() },
		"a killed hypervisor":  func(h host, _ load) { h.crash() },
		"a stopped hypervisor": func(h host, _ load) { check(h.t, syscall.Kill(h.PID(), syscall.SIGSTOP)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHost(t, "h100:1")
			holder, waiter := h.load("ns=3000000", h.reserve(compute(94, 0))), h.load("ns=3000000", h.reserve(compute(2, 30)))
			h.awaitTurns(true)
			h.expectBusy(0, 10, waiter)
			fault(h, holder)
			// With no turns its events take in the other's slices, so it gets less than its limit.
			h.expectBusy(12, 35, waiter)
		})
	}
}

func TestAHungTenantLeavesOthersTheirSlices(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	other := h.load("", h.reserve(compute(50, 0)))
	h.load("ns=3600000000000", h.reserve(compute(50, 0)))
	h.awaitTurns(true)
	h.expectBusy(35, 55, other)
}

func TestTurnsComeBackWithTheHypervisor(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	large := h.load("ns=3000000", h.reserve(compute(80, 0)))
	large.awaitLaunches(10)
	h.crash()
	h.start()
	h.load("ns=3000000", h.reserve(compute(20, 0)))
	for range 2 {
		h.expectBusy(68, 90, large)
		h.crash()
		h.expectBusy(40, 60, large)
		h.start()
	}
}

func TestStubRanksThatWaitForEachOtherGetTheirShare(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]float64{"rivals": 0, "capped": 40} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHost(t, "h100:2")
			// As in a Nomad task with two device blocks.
			var grants []api.Reservation
			for _, d := range h.status().Devices {
				request := compute(40, limit)
				request.Use = []string{d.UUID}
				if grants = append(grants, h.reserve(request)); limit == 0 {
					request.ComputePercent = 60
					h.load("ns=2000000", h.reserve(request))
				}
			}
			ranks := []load{h.load("ns=3000000 meet=1 device=0", grants...), h.load("ns=3000000 meet=1 device=1", grants...)}
			eventually(t, func() error {
				before := ranks[0].ask()
				used := h.watch(time.Second, ranks...)
				if useful := testbed.Rate(before, used[0].last, "asked"); useful < 25 || used[1].busy > 47 {
					return fmt.Errorf("they are busy for %.0f%% and %.0f%%, of which %.0f%% is work", used[0].busy, used[1].busy, useful)
				}
				return nil
			})
		})
	}
}

func TestStubDoesNotDisturbCaptureWhileTakingTurns(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	h.load("", h.reserve(compute(50, 0)))
	l := h.load("way=recapture ns=30000", h.reserve(compute(50, 50)))
	h.awaitTurns(true)
	l.awaitLaunches(50)
	check(t, l.Finish())
}

func TestADamagedLimitsFileHarmsOnlyItsTenant(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(compute(50, 0))
	victim, other := h.load("", grant), h.load("", h.reserve(compute(50, 0)))
	h.awaitTurns(true)
	check(t, errors.Join(victim.Process.Signal(syscall.SIGSTOP), os.Truncate(filepath.Join(grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID], "limits"), 0)))
	fail(t, h.Prorata("freeze", grant.Grant.ID), "is as it was", "damaged")
	victim.Kill()
	h.awaitTurns(false)
	other.awaitLaunches(100)
}
