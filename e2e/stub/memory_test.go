package stub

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
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// buildC compiles a file of testdata/stub, with sanitizers if the build under test has them.
func buildC(h rig.Host, source, output string, flags ...string) string {
	h.T.Helper()
	output = filepath.Join(h.Dir, output)
	args := append([]string{
		"-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-g", "-o", output, "../testdata/stub/" + source,
	}, flags...)
	if strings.HasSuffix(string(h.Tree), "sanitized") {
		args = append(args, "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
	}
	must.Succeed(h.T, exec.Command(need.Program(h.T, "cc"), append(args, "-ldl", "-pthread")...))
	return output
}

// driverLibraries are for linking with.
func driverLibraries(h rig.Host) []string {
	return []string{
		filepath.Join(h.Tree.Simulator(), "libcuda.so.1"), filepath.Join(h.Tree.Simulator(), "libnvidia-ml.so.1"),
	}
}

// awaitAgreement waits until the first grant's account is the simulator's own count.
func awaitAgreement(h rig.Host) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		if ours, truth := h.Status().Grants[0].Devices[0].MemoryUsedBytes, h.Held(); ours != truth {
			return fmt.Errorf("the ledger has %d bytes and the simulator %d", ours, truth)
		}
		return nil
	})
}

func TestStubLimitsEveryWayToTakeMemory(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB})
	for way := range strings.SplitSeq(h.Probe(grant).Do("way=")["names"], ",") {
		t.Run(way, func(t *testing.T) {
			h := h.In(t)
			p := h.Probe(grant)
			p.Do("way=%s", way)
			p.OutOfMemory("take=8GiB")
			must.Equal(t, "what a refusal leaves", h.Held(), rig.ContextBytes)
			p.Do("take=2GiB")
			p.OutOfMemory("take=2GiB")
			if h.Held() < 2*rig.GiB+rig.ContextBytes {
				t.Fatalf("the simulator counts only %d bytes", h.Held())
			}
			must.Equal(t, "free memory", p.Free(), 4*rig.GiB-int64(h.Held()))
			p.Do("free")
			must.Equal(t, "free memory", p.Free(), 4*rig.GiB-rig.ContextBytes)
			must.Equal(t, "the simulator's count", h.Held(), rig.ContextBytes)
		})
	}
}

func TestStubScenarios(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:2")
	grant := []api.Reservation{h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB, Devices: 2})}
	program := buildC(h, "scenarios.c", "scenarios", driverLibraries(h)...)
	for name := range strings.FieldsSeq(must.Succeed(t, rig.Under(grant, program))) {
		t.Run(name, func(t *testing.T) {
			must.Equal(t, "output", must.Succeed(t, rig.Under(grant, program, name)), "passed\n")
		})
	}
}

func TestStubAgreesWithTheSimulatorAfterRandomCalls(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	const limit = 8 * rig.GiB
	grant := h.Reserve(api.Request{MemoryBytes: limit})
	probes := []*rig.Probe{h.Probe(grant), h.Probe(grant), h.Probe(grant)}
	for _, p := range probes {
		p.Do("info")
	}
	var refused int64
	for round := range 6 {
		for i, p := range probes {
			p.Send(fmt.Sprintf("mix=%d info", 10*round+i))
		}
		for _, p := range probes {
			mixed := p.Receive()
			must.Equal(t, "the result of mix\n"+p.Stderr(), mixed.Result(), testbed.Success)
			refused += mixed.Number("refused")
			p.Receive()
		}
		awaitAgreement(h)
	}
	if refused == 0 {
		t.Fatal("the calls never met the limit")
	}
	for _, p := range probes {
		p.Kill() // they hold memory, which LeakSanitizer would report
	}
	must.Equal(t, "use", h.Status().Grants[0].Devices[0].MemoryUsedBytes, 0)
}

func TestStubSurvivesNeighboursThatAreKilledOrStopped(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB})
	survivor := h.Probe(grant)
	survivor.Do("take=1GiB")
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		victim := rig.Under([]api.Reservation{grant}, h.Tree.Probe(), []string{"churn=8MiB", "mix=1"}[round%2],
			"churn=8MiB", "wait")
		must.NoError(t, victim.Start())
		time.Sleep(time.Duration(random.IntN(1+round*500)) * time.Microsecond)
		must.NoError(t, victim.Process.Signal(syscall.SIGSTOP))
		survivor.OutOfMemory("take=3GiB")
		must.NoError(t, victim.Process.Kill())
		_ = victim.Wait()
		survivor.HasExactly(3*rig.GiB - rig.ContextBytes)
	}
}

func TestStubTellsApartProcessesWithOnePID(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.StartHost(t, "h100:1")
	grant := []api.Reservation{h.Reserve(api.Request{MemoryBytes: 8 * rig.GiB})}
	asPIDOne := func() *rig.Probe {
		cmd := rig.Under(grant, h.Tree.Probe(), "-")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
		return rig.StartProbe(t, cmd)
	}
	stays := asPIDOne()
	stays.Do("take=1GiB")
	for range 3 {
		p := asPIDOne()
		p.Do("take=2GiB")
		p.HasExactly(5*rig.GiB - 2*rig.ContextBytes)
		p.Kill()
	}
	stays.Kill()
}

func TestStubInAShareSmallerThanAContext(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{MemoryBytes: 100 * rig.MiB})
	p := h.Probe(grant)
	p.HasExactly(0)
	nvml := p.Do("nvml=0")
	must.Equal(t, "NVML's free", nvml.Number("free_v2"), 0)
	must.Equal(t, "NVML's used", nvml.Number("used_v2"), 100*rig.MiB)
	h.Probe(grant).OutOfMemory("info")
	must.Equal(t, "the simulator's count", h.Held(), rig.ContextBytes)
}

func TestStubsFreeMemoryMovesOnlyWithTheTenant(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{MemoryBytes: 8 * rig.GiB})
	h.Crash()
	p := h.Probe(grant)
	estimated := p.Free()
	must.Equal(t, "free memory by the estimate", estimated, 8*rig.GiB-512*rig.MiB)

	// A measurement is now to be had, and would lower the charge.
	h.MustStart()
	p.Do("way=module")
	p.Do("take=2MiB")
	must.Equal(t, "free memory after a measurement", p.Free(), estimated)

	outsider := rig.StartProbe(t,
		h.Prorata("sim", "run", "--root", string(h.Simulator()), h.Sim, "--", h.Tree.Probe(), "-"))
	outsider.Do("take=75GiB")
	must.Equal(t, "free memory beside an outsider", p.Free(), estimated)
	must.Equal(t, "NVML's free memory", p.Do("nvml=0").Number("free"), estimated)
	p.Do("free")
}

func TestStubShowsOnlyTheTenantsProcesses(t *testing.T) {
	t.Parallel()
	need.Root(t)
	for name, pids := range map[string]simroot.PIDs{
		"host": simroot.HostPIDs, "own": simroot.OwnPIDs, "mixed": simroot.MixedPIDs,
	} {
		t.Run(name+" pids", func(t *testing.T) {
			h := rig.StartHost(t, "h100:1")
			must.NoError(t, h.Simulator().SetPIDs(pids))
			program := buildC(h, "processes.c", "processes", driverLibraries(h)...)
			start := func(busyMS string, isolation uintptr) *rig.Probe {
				cmd := rig.Under([]api.Reservation{h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB})}, program, busyMS)
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: isolation}
				p := rig.StartProbe(t, cmd)
				p.Receive()
				t.Cleanup(p.Kill)
				return p
			}
			busy, idle := start("600000", syscall.CLONE_NEWPID), start("0", 0)
			must.Eventually(t, func() error {
				seen := busy.Do("")
				if seen.Number("gpu") < 50 || seen.Number("samples") < 1 || seen.Number("outsiders") > 0 {
					return fmt.Errorf("the busy tenant sees %v", seen)
				}
				return nil
			})
			for _, p := range []*rig.Probe{busy, idle} {
				seen := p.Do("")
				const insufficientSize = "7"
				must.Equal(t, "the lists", fmt.Sprint(seen["sizing"], " ", seen["needed"], " ", seen["counts"], " ",
					seen["graphics"], " ", seen["own_pid"]), insufficientSize+" 1 1,1,1 0 1")
				bytes := strings.Split(seen["bytes"], ",")
				if bytes[0] != bytes[1] || bytes[0] != bytes[2] ||
					(testbed.Step{"n": bytes[0]}).Number("n") < rig.GiB+rig.ContextBytes {
					t.Fatalf("its memory shows as %v", bytes)
				}
			}
			must.Equal(t, "the idle tenant's utilisation", idle.Do("").Number("gpu"), 0)
			must.Equal(t, "its samples", idle.Do("").Number("samples"), 0)
		})
	}
}

func TestStubIsSilentUnlessAsked(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB})
	for value, speaks := range map[string]bool{"": false, "0": false, "OFF": false, "1": true} {
		grant.Edits.Env["TF_ENABLE_LOG"] = value
		stderr := must.Run(t, rig.Under([]api.Reservation{grant}, h.Tree.Probe(), "take=1GiB", "work", "free")).Stderr
		must.Equal(t, "speaking under TF_ENABLE_LOG="+value, stderr != "", speaks)
		must.Equal(t, "a line on the context", strings.Contains(stderr, "400.0 MiB of context overhead"), speaks)
	}
}
