package nomad

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Each GPU has 100 shares, and its region offers 204. So twelve limits of 34 are over twice the two GPUs.
func TestTwelveNotebooksRunOnTwoGPUs(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:2"+rig.SmallGPUs).Following()
	c.Config = "swapMemory: 2GiB\n" +
		"deviceSharing: [{sharesPerGpu: 100, swap: {shares: 80, factor: 2.55, unswappable: 16MiB}}]"
	c.Up()
	neighbours := map[*rig.Probe]int64{}
	for _, gpu := range []string{"0", "1"} {
		p := c.Probe(c.Reserve(api.Request{Shares: 20, Selector: api.Selector{Use: []string{gpu}}}))
		neighbours[p] = p.Free()
	}

	var names []string
	for i := range 12 {
		names = append(names, fmt.Sprint("notebook-", i))
		settings := fmt.Sprintf("mib=120 blocks=4 mapped=%d graph=%d threads=%d cells=8 ns=5000000 think=2500000000",
			i%5, i%3, 1+i%2)
		command := append([]string{"/bin/sh", "-c", `"$@" && exec sleep 1000`, "sh"}, c.NotebookCommand(settings)...)
		c.Submit(testbed.Job(names[i], "raw_exec", command, testbed.Swappable(34)))
	}
	c.AwaitGrants(2 + 12)

	must.Eventually(t, func() error {
		for p, room := range neighbours {
			p.HasExactly(room)
		}
		for _, name := range names {
			if output, _ := testbed.Output(c.Nomad, name, "stdout"); len(testbed.ParseSteps(output)) < 3 {
				return fmt.Errorf("%s has printed only %q", name, output)
			}
		}
		return nil
	})
	for _, name := range names {
		steps := c.Steps(name, 3)
		must.Equal(t, "the results and the wrong words of "+name, rig.Results(steps)+" "+steps[2]["wrong"], "0 0 0 0")
		c.AwaitStatus(name, nomad.AllocClientStatusRunning)
	}
	var swapIns uint64
	for _, grant := range c.Status().Grants[2:] {
		swapIns += grant.Swap.SwapIns
	}
	must.Equal(t, fmt.Sprint("whether ", swapIns, " swap-ins are at least one for each notebook"), swapIns >= 12, true)
	devices, err := c.Simulator().Devices()
	must.NoError(t, err)
	must.Equal(t, "the driver's refusals", devices[0].TotalRefusals+devices[1].TotalRefusals, 0)
}

// sharedMemoryOf returns the shared memory that is charged to the memory cgroup of a process, in either version.
func sharedMemoryOf(t *testing.T, pid int) uint64 {
	t.Helper()
	groups := must.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", pid))
	path := "/sys/fs/cgroup/memory"
	match := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindStringSubmatch(groups)
	if match == nil {
		path, match = "/sys/fs/cgroup", regexp.MustCompile(`(?m)^0::(.*)$`).FindStringSubmatch(groups)
	}
	bytes, err := strconv.ParseUint(must.Matches(t, `(?m)^shmem (\d+)$`, path+match[1]+"/memory.stat")[0][1], 10, 64)
	must.NoError(t, err)
	return bytes
}

func TestAnExecTaskIsNotChargedForItsHostImage(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1"+rig.SmallGPUs).Following()
	c.Config = rig.SwapConfig
	c.Up()
	// The simulator keeps GPU memory in the task's own, which is not shared memory.
	job := testbed.Job("notebook", "exec", c.NotebookCommand("mib=128 cells=1000000 think=2000000000"),
		testbed.Swappable(40))
	nomadrig.TaskOf(job).Resources.MemoryMB = new(512)
	c.Submit(job)
	c.Steps("notebook", 1)
	grant := c.AwaitGrants(1)[0]
	must.NoError(t, c.Client().SwapOut(t.Context(), grant.ID))
	must.Eventually(t, func() error {
		if swap := c.Grant(grant.ID).Swap; swap.CopiedOutBytes < 128*rig.MiB {
			return fmt.Errorf("it has not been swapped out: %+v", *swap)
		}
		return nil
	})
	devices, err := c.Simulator().Devices()
	must.NoError(t, err)
	must.Equal(t, "the processes on the GPU", len(devices[0].HeldBytes), 1)
	for pid := range devices[0].HeldBytes {
		must.Equal(t, "its host image", rig.HostImageBytes(pid), 128*rig.MiB)
		must.Equal(t, "whether it has a cgroup of its own",
			must.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", pid)) != must.ReadFile(t, "/proc/self/cgroup"), true)
		if charged := sharedMemoryOf(t, pid); charged > 32*rig.MiB {
			t.Errorf("the task is charged for %d MiB of shared memory", charged/rig.MiB)
		}
	}
}
