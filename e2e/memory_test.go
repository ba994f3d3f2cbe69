package e2e

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// buildC compiles a file of testdata/stub, with sanitizers if the build under test has them.
func (h host) buildC(source, output string, flags ...string) string {
	h.t.Helper()
	output = filepath.Join(h.Dir, output)
	args := append([]string{"-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-g", "-o", output, "testdata/stub/" + source}, flags...)
	if strings.HasSuffix(string(h.Tree), "sanitized") {
		args = append(args, "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
	}
	succeed(h.t, exec.Command(needProgram(h.t, "cc"), append(args, "-ldl", "-pthread")...))
	return output
}

// driverLibraries are for linking with.
func (h host) driverLibraries() []string {
	return []string{filepath.Join(h.Tree.Simulator(), "libcuda.so.1"), filepath.Join(h.Tree.Simulator(), "libnvidia-ml.so.1")}
}

// awaitAgreement waits until the first grant's account is the simulator's own count.
func (h host) awaitAgreement() {
	h.t.Helper()
	eventually(h.t, func() error {
		if ours, truth := h.status().Grants[0].Devices[0].MemoryUsedBytes, h.held(); ours != truth {
			return fmt.Errorf("the ledger has %d bytes and the simulator %d", ours, truth)
		}
		return nil
	})
}

func TestStubLimitsEveryWayToTakeMemory(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{MemoryBytes: 4 * GiB})
	for way := range strings.SplitSeq(h.probe(grant).do("way=")["names"], ",") {
		t.Run(way, func(t *testing.T) {
			h := host{h.Host, t}
			p := h.probe(grant)
			p.do("way=%s", way)
			p.refused("take=8GiB")
			equal(t, "what a refusal leaves", h.held(), contextBytes)
			p.do("take=2GiB")
			p.refused("take=2GiB")
			if h.held() < 2*GiB+contextBytes {
				t.Fatalf("the simulator counts only %d bytes", h.held())
			}
			equal(t, "free memory", p.free(), 4*GiB-int64(h.held()))
			p.do("free")
			equal(t, "free memory", p.free(), 4*GiB-contextBytes)
			equal(t, "the simulator's count", h.held(), contextBytes)
		})
	}
}

func TestStubScenarios(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:2")
	grant := []api.Reservation{h.reserve(api.Request{MemoryBytes: 4 * GiB, Devices: 2})}
	program := h.buildC("scenarios.c", "scenarios", h.driverLibraries()...)
	for name := range strings.FieldsSeq(succeed(t, under(grant, program))) {
		t.Run(name, func(t *testing.T) {
			equal(t, "output", succeed(t, under(grant, program, name)), "passed\n")
		})
	}
}

func TestStubAgreesWithTheSimulatorAfterRandomCalls(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	const limit = 8 * GiB
	grant := h.reserve(api.Request{MemoryBytes: limit})
	probes := []*probe{h.probe(grant), h.probe(grant), h.probe(grant)}
	for _, p := range probes {
		p.do("info")
	}
	var refused int64
	for round := range 6 {
		for i, p := range probes {
			p.send(fmt.Sprintf("mix=%d info", 10*round+i))
		}
		for _, p := range probes {
			mixed := p.receive()
			equal(t, "the result of mix\n"+p.complaints(), mixed.Result(), testbed.Success)
			refused += mixed.Number("refused")
			p.receive()
		}
		h.awaitAgreement()
	}
	if refused == 0 {
		t.Fatal("the calls never met the limit")
	}
	for _, p := range probes {
		p.kill() // they hold memory, which LeakSanitizer would report
	}
	equal(t, "use", h.status().Grants[0].Devices[0].MemoryUsedBytes, 0)
}

func TestStubSurvivesNeighboursThatAreKilledOrStopped(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{MemoryBytes: 4 * GiB})
	survivor := h.probe(grant)
	survivor.do("take=1GiB")
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		victim := under([]api.Reservation{grant}, h.Tree.Probe(), []string{"churn=8MiB", "mix=1"}[round%2], "churn=8MiB", "wait")
		check(t, victim.Start())
		time.Sleep(time.Duration(random.IntN(1+round*500)) * time.Microsecond)
		check(t, victim.Process.Signal(syscall.SIGSTOP))
		survivor.refused("take=3GiB")
		check(t, victim.Process.Kill())
		_ = victim.Wait()
		survivor.hasExactly(3*GiB - contextBytes)
	}
}

func TestStubTellsApartProcessesWithOnePID(t *testing.T) {
	t.Parallel()
	needRoot(t)
	h := startHost(t, "h100:1")
	grant := []api.Reservation{h.reserve(api.Request{MemoryBytes: 8 * GiB})}
	asPIDOne := func() *probe {
		cmd := under(grant, h.Tree.Probe(), "-")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
		return startProbe(t, cmd)
	}
	stays := asPIDOne()
	stays.do("take=1GiB")
	for range 3 {
		p := asPIDOne()
		p.do("take=2GiB")
		p.hasExactly(5*GiB - 2*contextBytes)
		p.kill()
	}
	stays.kill()
}

func TestStubInAShareSmallerThanAContext(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{MemoryBytes: 100 * MiB})
	p := h.probe(grant)
	p.hasExactly(0)
	nvml := p.do("nvml=0")
	equal(t, "NVML's free", nvml.Number("free_v2"), 0)
	equal(t, "NVML's used", nvml.Number("used_v2"), 100*MiB)
	h.probe(grant).refused("info")
	equal(t, "the simulator's count", h.held(), contextBytes)
}

func TestStubsFreeMemoryMovesOnlyWithTheTenant(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{MemoryBytes: 8 * GiB})
	h.crash()
	p := h.probe(grant)
	estimated := p.free()
	equal(t, "free memory by the estimate", estimated, 8*GiB-512*MiB)

	// A measurement is now to be had, and would lower the charge.
	h.start()
	p.do("way=module")
	p.do("take=2MiB")
	equal(t, "free memory after a measurement", p.free(), estimated)

	outsider := startProbe(t, h.Prorata("sim", "run", "--root", string(h.simulator()), h.Sim, "--", h.Tree.Probe(), "-"))
	outsider.do("take=75GiB")
	equal(t, "free memory beside an outsider", p.free(), estimated)
	equal(t, "NVML's free memory", p.do("nvml=0").Number("free"), estimated)
	p.do("free")
}

func TestStubShowsOnlyTheTenantsProcesses(t *testing.T) {
	t.Parallel()
	needRoot(t)
	for name, pids := range map[string]simroot.PIDs{"host": simroot.HostPIDs, "own": simroot.OwnPIDs, "mixed": simroot.MixedPIDs} {
		t.Run(name+" pids", func(t *testing.T) {
			h := startHost(t, "h100:1")
			check(t, h.simulator().SetPIDs(pids))
			program := h.buildC("processes.c", "processes", h.driverLibraries()...)
			start := func(busyMS string, isolation uintptr) *probe {
				cmd := under([]api.Reservation{h.reserve(api.Request{MemoryBytes: 4 * GiB})}, program, busyMS)
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: isolation}
				p := startProbe(t, cmd)
				p.receive()
				t.Cleanup(p.kill)
				return p
			}
			busy, idle := start("600000", syscall.CLONE_NEWPID), start("0", 0)
			eventually(t, func() error {
				if seen := busy.do(""); seen.Number("gpu") < 50 || seen.Number("samples") < 1 || seen.Number("strangers") > 0 {
					return fmt.Errorf("the busy tenant sees %v", seen)
				}
				return nil
			})
			for _, p := range []*probe{busy, idle} {
				seen := p.do("")
				const insufficientSize = "7"
				equal(t, "the lists", fmt.Sprint(seen["sizing"], " ", seen["needed"], " ", seen["counts"], " ", seen["graphics"], " ", seen["own_pid"]), insufficientSize+" 1 1,1,1 0 1")
				bytes := strings.Split(seen["bytes"], ",")
				if bytes[0] != bytes[1] || bytes[0] != bytes[2] || (testbed.Step{"n": bytes[0]}).Number("n") < GiB+contextBytes {
					t.Fatalf("its memory shows as %v", bytes)
				}
			}
			equal(t, "the idle tenant's utilisation", idle.do("").Number("gpu"), 0)
			equal(t, "its samples", idle.do("").Number("samples"), 0)
		})
	}
}

func TestStubIsSilentUnlessAsked(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{MemoryBytes: 4 * GiB})
	for value, speaks := range map[string]bool{"": false, "0": false, "OFF": false, "1": true} {
		grant.Edits.Env["TF_ENABLE_LOG"] = value
		stderr := run(t, under([]api.Reservation{grant}, h.Tree.Probe(), "take=1GiB", "work", "free")).stderr
		equal(t, "speaking under TF_ENABLE_LOG="+value, stderr != "", speaks)
		equal(t, "a line on the context", strings.Contains(stderr, "400.0 MiB of context overhead"), speaks)
	}
}
