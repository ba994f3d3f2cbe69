package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

var (
	soakTime = flag.Duration("soak.time", 20*time.Second, "how long TestSoak churns, at least")
	soakSeed = flag.Uint64("soak.seed", 1, "the seed of TestSoak's choices, or 0 for a new one")
)

const soakGPUs = 8

// soak is a host on which Nomad, containerd, runc and `prorata run` start tenants while things fail.
type soak struct {
	cluster *nomadrig.Cluster
	engine  *enginerig.Containerd
	image   enginerig.Image
	server  *nomad.Client // it answers while the client is down
	seed    uint64
	tenants sync.Map // of *soakTenant, by tag
	tally   rig.Tally
}

func TestSoak(t *testing.T) {
	t.Parallel()
	s := startSoak(t)
	before := s.remains(t)

	judging := s.lanes(t, map[string]lane{"limits": s.checkLimits})
	churn := s.lanes(t, s.launchers())
	mishaps := s.lanes(t, s.mishaps())
	crashes := s.lanes(t, s.crashes())
	quota, minutes := map[string]int{}, 1+int(soakTime.Minutes())
	for _, event := range soakFaults {
		quota[event] = minutes
	}
	for _, event := range []string{gpuNearlyFull, refusedForRoom} {
		quota[event] = 5 * minutes
	}
	s.run(t, *soakTime*4/5, quota, 2*minutes)

	// A restart would hide what a daemon leaks, so the last stretch has none.
	crashes()
	s.run(t, *soakTime/5, map[string]int{}, minutes)
	mishaps()
	churn()
	judging()

	counts := s.tally.Counts()
	for _, event := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%6d  %s", counts[event], event)
	}
	// An engine that is hit by a fault may fail a tenant in words of its own, but seldom.
	if counts[unexplained] > 2+counts[launched]/200 {
		t.Error("too many tenants have failed for no known reason")
	}
	if !t.Failed() {
		s.awaitNothingLeft(t, before)
	}
}

func startSoak(t *testing.T) *soak {
	s := &soak{seed: *soakSeed}
	if s.seed == 0 {
		s.seed = rand.Uint64N(1e9) + 1
	}
	t.Logf("the seed is %d; `make soak SEED=%[1]d` makes the same choices, though not with the same timing", s.seed)

	c := nomadrig.NewCluster(t, fmt.Sprint("h100:", soakGPUs))
	c.Public()
	c.Agent.Config = nomadrig.SmallChroot(t, c.Host)
	rig.MountTmpfs(t, c.StateDir(), "4m")
	// It stands for the kernel's memory, and must not fill with the disk.
	rig.MountTmpfs(t, string(c.Simulator()), "64m")
	// No tenant bypasses the stub, so the enforcer must never act.
	c.Config = "enforcer: {action: kill, gracePeriod: 3s}"
	s.cluster = c.Restartable().Following().Up()
	s.engine = enginerig.MachineOn(c.Host).NewContainerd("1.6").Up()
	s.image = s.engine.NewImage()
	var err error
	s.server, err = c.Agent.Join.API()
	must.NoError(t, err)
	return s
}

// lane is one step of an activity that is repeated. It leaves nothing half done when ctx ends.
type lane func(ctx context.Context, t *testing.T, random *rand.Rand)

// lanes repeats each lane in a subtest of its own, and returns a function that ends them.
func (s *soak) lanes(t *testing.T, lanes map[string]lane) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for name, step := range lanes {
		var seed [32]byte
		copy(seed[:], fmt.Sprint(s.seed, name))
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				for random := rand.New(rand.NewChaCha8(seed)); ctx.Err() == nil; {
					step(ctx, t, random)
				}
			})
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// rest pauses for a random time up to a bound, and reports whether the lane is to go on.
func rest(ctx context.Context, random *rand.Rand, most time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(most/4 + time.Duration(random.Int64N(int64(most*3/4)))):
	}
	return ctx.Err() == nil
}

// run lets some time pass, in which the events of a quota must happen and so many tenants of each kind
// must reach their limits. A slow machine gets longer.
func (s *soak) run(t *testing.T, least time.Duration, quota map[string]int, filled int) {
	for kind := range soakKinds {
		quota[reachedLimit(kind)] = filled
	}
	start, until := s.tally.Counts(), time.Now().Add(least)
	err := testbed.Await(t.Context(), least+4*time.Minute, func() (short error) {
		if t.Failed() {
			return nil
		} else if time.Now().Before(until) {
			return errors.New("it is too early")
		}
		counts := s.tally.Counts()
		for event, want := range quota {
			if got := counts[event] - start[event]; got < want {
				short = errors.Join(short, fmt.Errorf("%s: %d times, want %d", event, got, want))
			}
		}
		return short
	})
	if err != nil {
		t.Errorf("too little has happened:\n%v", err)
	}
}

// remains lists all that tenants could leave behind.
func (s *soak) remains(t *testing.T) []string {
	c := s.cluster
	var list []string
	note := func(kind string, items ...string) {
		for _, item := range items {
			list = append(list, kind+" "+item)
		}
	}
	for _, grant := range c.Status().Grants {
		note("grant", fmt.Sprintf("%s of %+v %+v", grant.ID, grant.Process, grant.Nomad))
	}
	for _, d := range c.Status().Devices {
		note("device", fmt.Sprintf("%d with %d bytes free", d.Index, d.FreeMemoryBytes))
	}
	truth, err := c.Simulator().Devices()
	must.NoError(t, err)
	for _, gpu := range truth {
		note("memory", fmt.Sprint("held on ", gpu.UUID, ": ", gpu.HeldBytes))
	}
	for _, pattern := range []string{
		filepath.Dir(c.Socket()) + "/*/*", s.engine.Path("/run/containerd/io.containerd.runtime.v2.task/*/*"),
		s.engine.Path("/run/runc/*"),
	} {
		files, _ := filepath.Glob(pattern)
		note("file", files...)
	}
	note("container engines' mount", strings.Split(s.engine.Mounts(), "\n")...)
	note("container engines' process", s.engine.Processes()...)
	for line := range strings.Lines(must.ReadFile(t, "/proc/self/mounts")) {
		// Nomad keeps mounts of its own for an allocation until it collects it.
		point := strings.Fields(line)[1]
		if strings.HasPrefix(point, c.Dir) && (!strings.HasPrefix(point, c.Agent.Dir()) ||
			strings.Contains(point, "prorata/")) {
			note("mount", point)
		}
	}
	for _, pid := range allProcesses() {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		if tenant := s.tenantOf(pid); tenant != nil {
			note("process", program+" of "+tenant.name)
		} else if strings.HasPrefix(program, c.Dir+"/") {
			note("process", program)
			note("descriptor of "+filepath.Base(program), rig.OpenFiles(pid)...)
		}
	}
	for line := range strings.Lines(must.ReadFile(t, fmt.Sprintf("/proc/%d/maps", c.PID()))) {
		if strings.Contains(line, filepath.Dir(c.Socket())) {
			note("mapping", line)
		}
	}
	slices.Sort(list)
	return list
}

func (s *soak) awaitNothingLeft(t *testing.T, before []string) {
	must.Eventually(t, func() error {
		left := s.remains(t)
		for _, item := range before {
			if at := slices.Index(left, item); at >= 0 {
				left = slices.Delete(left, at, at+1)
			}
		}
		if len(left) > 0 {
			return fmt.Errorf("there remain:\n%s", strings.Join(left, "\n"))
		}
		return nil
	})
	log := s.cluster.Log()
	for _, sign := range []string{"panic", "fatal error", "the tenant of grant"} {
		if at := strings.Index(log, sign); at >= 0 {
			t.Errorf("the hypervisor has logged: %.500s", log[at:])
		}
	}
	// What is on disk is as empty as what was in memory.
	s.cluster.Crash()
	must.Equal(t, "the grants after a restart", len(s.cluster.MustStart().Status().Grants), 0)
}
