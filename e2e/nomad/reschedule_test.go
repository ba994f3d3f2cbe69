package nomad

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestTasksAreMovedOffAFailedGPUWhenConfigured(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:3")
	setPolicy := c.Secured()
	gpus := c.Status().Devices
	preferring := func(name string, index int) *nomad.Job {
		block := testbed.Shares(10)
		block.Affinities = []*nomad.Affinity{nomad.NewAffinity("${device.attr.index}", "=", fmt.Sprint(index), 100)}
		return testbed.Job(name, "raw_exec", []string{"/bin/sleep", "1000"}, block)
	}
	service := preferring("service", 0)
	service.Type = new(nomad.JobTypeService)
	c.Submit(service, preferring("batch", 0), preferring("bystander", 1))
	awaitGPUs := func(want ...string) {
		t.Helper()
		must.Eventually(t, func() error {
			var got []string
			for _, grant := range c.Status().Grants {
				got = append(got, fmt.Sprint(grant.Nomad.Job, " ", grant.Devices[0].UUID == gpus[1].UUID))
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
				return fmt.Errorf("whether the jobs are on the healthy GPU is %q, want %q", got, want)
			}
			return nil
		})
	}
	awaitGPUs("batch false", "bystander true", "service false")

	// By default they stay, though Nomad knows.
	must.NoError(t, c.Simulator().SetFault("0", simroot.Lost))
	c.AwaitShares(200, "fallen off the bus")
	// The idle third GPU is a clock. Each change of its health takes a probe period, and so does a rescheduling pass,
	// which would warn that the token may not stop allocations.
	must.NoError(t, c.Simulator().SetFault("2", simroot.Lost))
	c.AwaitShares(100, "fallen off the bus")
	must.NoError(t, c.Simulator().SetFault("2", simroot.Healthy))
	c.AwaitShares(200, "fallen off the bus")
	must.NoError(t, c.Simulator().SetFault("2", simroot.Lost))
	c.AwaitShares(100, "fallen off the bus")
	if warnings := strings.Join(c.Status().Warnings, "\n"); strings.Contains(warnings, "alloc-lifecycle") {
		t.Fatalf("the hypervisor has tried to move a task:\n%s", warnings)
	}
	awaitGPUs("batch false", "bystander true", "service false")

	must.Succeed(t, c.Reload("%s\nrescheduleAfter: 1s", c.Config))
	c.AwaitWarning(`alloc-lifecycle in namespace "default"`)
	setPolicy(func(rules string) string {
		return strings.Replace(rules, `["read-job"]`, `["read-job", "alloc-lifecycle"]`, 1)
	})
	awaitGPUs("batch true", "bystander true", "service true")
	for job, want := range map[string]int{"batch": 2, "service": 2, "bystander": 1} {
		allocations, _, err := c.Nomad.Jobs().Allocations(job, true, nil)
		must.NoError(t, err)
		must.Equal(t, "the allocations of "+job, len(allocations), want)
	}
}
