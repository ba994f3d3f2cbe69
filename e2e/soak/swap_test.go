package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

// swapSoak churns more notebooks than fit two small GPUs.
type swapSoak struct {
	rig.Host
	random *rand.Rand
	// running has each notebook's *os.Process, by its PID.
	running  sync.Map
	finished atomic.Int64
	// calm has new notebooks be small and slow. Among large ones, none stays copied for long before it is swapped out.
	calm atomic.Bool
}

// swapFault is a signal to a tenant or to the hypervisor, while that tenant is in a state.
type swapFault struct {
	state        api.SwapState
	toHypervisor bool
	signal       syscall.Signal
}

func faultsIn(states ...api.SwapState) (all []swapFault) {
	for _, state := range states {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
			all = append(all, swapFault{state, false, signal}, swapFault{state, true, signal})
		}
	}
	return all
}

// runNotebook returns an error unless the notebook reads back all that it wrote, is killed, or gets no grant.
func (s *swapSoak) runNotebook(random *rand.Rand) error {
	devices, mib, think := 1+random.IntN(6)/5, 72+random.IntN(20), random.IntN(900)
	if s.calm.Load() {
		devices, mib, think = 1, 36, 2000
	}
	settings := fmt.Sprintf("mib=%d threads=%d devices=%d blocks=3 mapped=%d graph=%d churn=%d cells=%d think=%d",
		devices*mib, devices*(1+random.IntN(3)), devices, random.IntN(4), random.IntN(3),
		random.IntN(2), 2+random.IntN(5), think*int(time.Millisecond))
	flags := fmt.Sprintf("run --swappable --memory 120MiB --devices %d --qos %s --compute-limit %d --",
		devices, []string{"low", "medium", "high"}[random.IntN(3)], []int{50, 100}[random.IntN(2)])
	cmd := s.Prorata(append(strings.Fields(flags), s.NotebookCommand(settings)...)...)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		return err
	}
	s.running.Store(cmd.Process.Pid, cmd.Process)
	defer s.running.Delete(cmd.Process.Pid)
	const deadlock = 3 * time.Minute
	defer time.AfterFunc(deadlock, func() { _ = cmd.Process.Signal(syscall.SIGABRT) }).Stop()

	const noGrant = 125
	exit, failed := errors.AsType[*exec.ExitError](cmd.Wait())
	switch {
	case strings.Contains(output.String(), "wrong words"):
	case !failed:
		s.finished.Add(1)
		return nil
	case exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL:
		return nil
	case exit.ExitCode() == noGrant:
		time.Sleep(200 * time.Millisecond)
		return nil
	}
	return fmt.Errorf("a notebook with %q and %q ended with %w:\n%s", flags, settings, exit, &output)
}

// inject applies the first of some faults whose state a tenant is in, and returns its position, or -1.
func (s *swapSoak) inject(faults []swapFault) int {
	status := s.Status()
	must.Equal(s.T, "whether the host memory is within swapMemory",
		status.SwapMemory.UsedBytes <= status.SwapMemory.LimitBytes, true)
	for at, fault := range faults {
		for _, grant := range status.Grants {
			process, isOurs := s.running.Load(grant.Process.PID)
			if isOurs && grant.Swap.State == fault.state && grant.Devices[0].MemoryUsedBytes > 24*rig.MiB {
				s.signal(fault, process.(*os.Process))
				return at
			}
		}
	}
	// Orders by hand race the gate too, and bring about the rarer states.
	if len(status.Grants) > 0 && s.random.IntN(5) == 0 {
		grant := status.Grants[s.random.IntN(len(status.Grants))]
		order := s.Client().SwapOut
		if grant.Swap.State == api.SwapOut {
			order = s.Client().SwapIn
		}
		_ = order(s.T.Context(), grant.ID) // the grant may have ended
	}
	return -1
}

func (s *swapSoak) injectAll(ctx context.Context, faults []swapFault) {
	deadline := time.Now().Add(90 * time.Second)
	s.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for len(faults) > 0 && wait.Sleep(ctx, 10*time.Millisecond) {
		if at := s.inject(faults); at >= 0 {
			faults = slices.Delete(faults, at, at+1)
			wait.Sleep(ctx, 400*time.Millisecond)
		} else if time.Now().After(deadline) {
			s.T.Fatalf("no tenant has been in the state for %+v", faults)
		}
	}
}

func (s *swapSoak) signal(fault swapFault, tenant *os.Process) {
	pause := time.Duration(s.random.IntN(600)) * time.Millisecond
	switch {
	case !fault.toHypervisor:
		_ = tenant.Signal(fault.signal) // it may have exited
		time.AfterFunc(3*pause, func() { _ = tenant.Signal(syscall.SIGCONT) })
	case fault.signal == syscall.SIGKILL:
		s.Crash()
		time.Sleep(pause / 2)
		s.MustStart()
	default:
		rig.Signal(s.T, s.PID(), syscall.SIGSTOP)
		time.Sleep(pause)
		rig.Signal(s.T, s.PID(), syscall.SIGCONT)
	}
}

// It keeps both cores busy, so it does not run beside TestSoak.
func TestSwapSoak(t *testing.T) {
	seed := cmp.Or(*soakSeed, rand.Uint64())
	t.Logf("seed %d", seed)
	s := &swapSoak{Host: rig.NewSwapHost(t, 2), random: rand.New(rand.NewPCG(seed, 0))}
	s.Sim += ",link=1GiB" // so that the states between resident and swapped last
	s.MustStart()
	s.calm.Store(true)
	ctx, stop := context.WithCancel(t.Context())
	var tenants sync.WaitGroup
	defer tenants.Wait()
	defer stop()
	for i := range uint64(10) {
		tenants.Go(func() {
			for random := rand.New(rand.NewPCG(seed, i+1)); ctx.Err() == nil; {
				if err := s.runNotebook(random); err != nil {
					t.Error(err)
					stop()
				}
			}
		})
	}

	for began, rounds := time.Now(), 0; ctx.Err() == nil && (rounds == 0 || time.Since(began) < *soakTime); rounds++ {
		s.calm.Store(true)
		s.injectAll(ctx, faultsIn(api.SwapCopied))
		s.calm.Store(false)
		s.injectAll(ctx, faultsIn(api.SwapResident, api.SwapLeaving, api.SwapOut, api.SwapWaiting, api.SwapEntering))
	}
	stop()
	tenants.Wait()
	t.Logf("%d notebooks ran to their end", s.finished.Load())
	must.Equal(t, "whether some notebooks ran to their end", s.finished.Load() >= 4, true)

	devices, err := s.Simulator().Devices()
	must.NoError(t, err)
	for _, d := range devices {
		if d.PeakBytes > rig.SwapRegion || d.TotalRefusals > 0 {
			t.Errorf("a GPU has had %d MiB in use and %d refusals, and its swap region has %d MiB",
				d.PeakBytes/rig.MiB, d.TotalRefusals, rig.SwapRegion/rig.MiB)
		}
	}
	s.AwaitGrants(0)
	must.Eventually(t, func() error {
		isImage := func(name string) bool { return strings.Contains(name, "prorata-swap") }
		if used := s.Status().SwapMemory.UsedBytes; used > 0 || slices.ContainsFunc(rig.OpenFiles(s.PID()), isImage) {
			return fmt.Errorf("%d bytes of host memory are left, and the files %q", used, rig.OpenFiles(s.PID()))
		}
		return nil
	})
}
