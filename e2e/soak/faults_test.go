package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// A fault counts once it has had its effect.
const (
	hypervisorKilled = "the hypervisor was killed"
	pluginKilled     = "the plugin was killed"
	clientKilled     = "Nomad's client was killed"
	shimKilled       = "a shim was killed"
	tenantKilled     = "a tenant's first process was killed"
	processKilled    = "a process was killed while it held memory"
	diskFilled       = "the state disk was filled"
	xidRaised        = "a critical XID was raised"
	gpuRemoved       = "a GPU was removed under its tenants"
)

var soakFaults = []string{
	hypervisorKilled, pluginKilled, clientKilled, shimKilled, tenantKilled, processKilled, diskFilled,
	xidRaised, gpuRemoved,
}

// after returns a lane that pauses for up to some time before each of some faults, which it takes in turn.
func after(most time.Duration, faults ...lane) lane {
	next := 0
	return func(ctx context.Context, t *testing.T, random *rand.Rand) {
		if rest(ctx, random, most) {
			faults[next%len(faults)](ctx, t, random)
			next++
		}
	}
}

// crashes are the faults that restart a daemon. Lanes run side by side, so their faults overlap.
func (s *soak) crashes() map[string]lane {
	return map[string]lane{
		"hypervisor": after(12*time.Second, s.killHypervisor),
		"nomad":      after(*soakTime/20, s.onceJobsRun(s.killClient), s.onceJobsRun(s.killPlugin)),
	}
}

func (s *soak) mishaps() map[string]lane {
	return map[string]lane{
		"disk":  after(20*time.Second, s.fillDisk),
		"GPUs":  after(8*time.Second, s.removeGPU, s.raiseXIDs),
		"kills": after(3*time.Second, s.killShim, s.killProcess, s.killTenant),
	}
}

// onceJobsRun holds a fault back until Nomad, which takes seconds to recover, has something to lose again.
func (s *soak) onceJobsRun(fault lane) lane {
	jobs := func() int {
		counts := s.tally.Counts()
		return counts[reachedLimit("exec")] + counts[reachedLimit("raw_exec")]
	}
	return func(ctx context.Context, t *testing.T, random *rand.Rand) {
		for before := jobs(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if jobs() > before {
				fault(ctx, t, random)
				return
			}
		}
	}
}

func (s *soak) killHypervisor(ctx context.Context, t *testing.T, random *rand.Rand) {
	must.Equal(t, "how the hypervisor ended", fmt.Sprint(s.cluster.Stop(syscall.SIGKILL)), "signal: killed")
	rest(ctx, random, 2*time.Second)
	must.NoError(t, s.cluster.Start(t.Context()))
	s.tally.Add(hypervisorKilled)
}

func (s *soak) killClient(ctx context.Context, t *testing.T, random *rand.Rand) {
	_ = s.cluster.Agent.Stop(syscall.SIGKILL)
	rest(ctx, random, 2*time.Second)
	must.NoError(t, s.cluster.Agent.Start(t.Context()))
	s.tally.Add(clientKilled)
}

// plugin waits for the client to have a plugin, other than one that has been killed.
func (s *soak) plugin(t *testing.T, killed int) (found int) {
	must.Eventually(t, func() error {
		for _, found = range allProcesses() {
			if found != killed && parentOf(found) == s.cluster.Agent.PID() && commandOf(found) == "nomad-device-pr" {
				return nil
			}
		}
		return errors.New("the client has no plugin")
	})
	return found
}

func (s *soak) killPlugin(_ context.Context, t *testing.T, _ *rand.Rand) {
	pid := s.plugin(t, 0)
	if killIf(pid, func() bool { return parentOf(pid) == s.cluster.Agent.PID() }) {
		s.plugin(t, pid)
		s.tally.Add(pluginKilled)
	}
}

func parentOf(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, _ := strings.Cut(string(status), "\nPPid:\t")
	line, _, _ = strings.Cut(line, "\n")
	parent, _ := strconv.Atoi(line)
	return parent
}

func commandOf(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return strings.TrimSpace(string(name))
}

// killIf opens a pidfd for a process before it checks that it is the one meant, so it cannot hit a process that has
// reused its pid.
func killIf(pid int, meant func() bool) bool {
	process, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer func() { _ = process.Release() }()
	return meant() && process.Kill() == nil
}

// victim picks a process that holds memory, of a kind of tenant or with "" of any.
func (s *soak) victim(t *testing.T, random *rand.Rand, kind string) (soakHolder, bool) {
	holders := slices.DeleteFunc(s.holders(t), func(p soakHolder) bool { return kind != "" && p.tenant.kind != kind })
	if choice := random.Float64(); len(holders) > 0 {
		return holders[int(choice*float64(len(holders)))], true
	}
	return soakHolder{}, false
}

// firstProcess returns the eldest ancestor that is of the same tenant.
func (s *soak) firstProcess(p soakHolder) int {
	pid := p.pid
	for parent := parentOf(pid); s.tenantOf(parent) == p.tenant; parent = parentOf(pid) {
		pid = parent
	}
	return pid
}

func (s *soak) killProcess(_ context.Context, t *testing.T, random *rand.Rand) {
	if p, ok := s.victim(t, random, ""); ok && killIf(p.pid, func() bool { return s.tenantOf(p.pid) == p.tenant }) {
		s.tally.Add(processKilled)
	}
}

func (s *soak) killTenant(_ context.Context, t *testing.T, random *rand.Rand) {
	if p, ok := s.victim(t, random, ""); ok {
		p.tenant.ending.Store(true)
		if first := s.firstProcess(p); killIf(first, func() bool { return s.tenantOf(first) == p.tenant }) {
			s.tally.Add(tenantKilled)
		}
	}
}

func (s *soak) killShim(_ context.Context, t *testing.T, random *rand.Rand) {
	if p, ok := s.victim(t, random, "containerd"); ok {
		p.tenant.ending.Store(true)
		first := s.firstProcess(p)
		shim := parentOf(first)
		if killIf(shim, func() bool {
			return s.tenantOf(first) == p.tenant && parentOf(first) == shim && commandOf(shim) == "containerd-shim"
		}) {
			s.tally.Add(shimKilled)
		}
	}
}

func (s *soak) fillDisk(ctx context.Context, t *testing.T, random *rand.Rand) {
	var filler string
	must.Eventually(t, func() error {
		filler = rig.FillDisk(t, s.cluster.StateDir()) // the hypervisor may have given some room back
		message := must.Run(t, s.cluster.Prorata("run", "--memory", "1MiB", "true")).Stderr
		if !strings.Contains(message, "no space left on device") {
			return fmt.Errorf("on a full disk, a request gets %q", message)
		}
		return nil
	})
	rest(ctx, random, 3*time.Second)
	must.NoError(t, os.Remove(filler))
	s.tally.Add(diskFilled)
}

// awaitProblem waits until a GPU has a problem, or with "" none. One that was gone when the hypervisor started
// is not listed at all.
func (s *soak) awaitProblem(t *testing.T, uuid, problem string, provoke func()) {
	must.Eventually(t, func() error {
		provoke()
		devices, err := s.cluster.Client().Devices(t.Context())
		at := slices.IndexFunc(devices, func(d api.Device) bool { return d.UUID == uuid })
		switch {
		case err != nil:
			return err
		case at < 0 && problem == "":
			return fmt.Errorf("GPU %s has not come back", uuid)
		case at >= 0 && (devices[at].Healthy != (problem == "") || !strings.Contains(devices[at].Problem, problem)):
			return fmt.Errorf("GPU %s has the problem %q, want %q", uuid, devices[at].Problem, problem)
		}
		return nil
	})
}

func (s *soak) uuid(t *testing.T, gpu int) string {
	truth, err := s.cluster.Simulator().Devices()
	must.NoError(t, err)
	return truth[gpu].UUID
}

// A critical XID puts its GPU out of use for good, so it is always the same one.
const xidGPU = soakGPUs - 1

func (s *soak) raiseXIDs(_ context.Context, t *testing.T, random *rand.Rand) {
	simulator, doomed := s.cluster.Simulator(), s.uuid(t, xidGPU)
	must.NoError(t, simulator.RaiseXID(s.uuid(t, random.IntN(soakGPUs)), 31)) // a program's fault, and not the GPU's
	// A hypervisor that is down misses the event.
	s.awaitProblem(t, doomed, "XID 79", func() { must.NoError(t, simulator.RaiseXID(doomed, 79)) })
	s.tally.Add(xidRaised)
}

func (s *soak) removeGPU(ctx context.Context, t *testing.T, random *rand.Rand) {
	var p soakHolder
	_ = testbed.Await(ctx, time.Minute, func() (err error) {
		p, _ = s.victim(t, random, "")
		if p.tenant == nil || p.gpu == xidGPU {
			err = errors.New("no GPU is in use")
		}
		return err
	})
	if p.tenant == nil || p.gpu == xidGPU {
		return
	}
	simulator, uuid := s.cluster.Simulator(), s.uuid(t, p.gpu)
	must.NoError(t, simulator.SetFault(uuid, simroot.Lost))
	s.awaitProblem(t, uuid, "fallen off the bus", func() {})
	s.tally.Add(gpuRemoved)
	rest(ctx, random, 4*time.Second)
	must.NoError(t, simulator.SetFault(uuid, simroot.Healthy))
	s.awaitProblem(t, uuid, "", func() {})
}
