package nomad

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestATaskThatHasLostItsMountsIsReportedAndReplaced(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Restartable().Up()
	// The shell stays up whatever becomes of the probe.
	command := []string{"/bin/sh", "-c", `"$0" info; echo exit code=$? result=0; exec sleep 1000`, c.Tree.Probe()}
	service := testbed.Job("service", "exec", command, testbed.Shares(10))
	service.Type = new(nomad.JobTypeService)
	system := testbed.Job("system", "exec", command, testbed.Shares(10))
	system.Type, system.TaskGroups[0].ReschedulePolicy, system.Reschedule = new(nomad.JobTypeSystem), nil, nil
	c.Submit(service, system, testbed.Job("batch", "exec", command, testbed.Shares(10)),
		testbed.Job("bystander", "exec", command, testbed.Shares(10)), testbed.Job("raw", "raw_exec", command,
			testbed.Shares(10)))
	first := map[string]string{}
	for _, job := range []string{"service", "batch", "system", "bystander", "raw"} {
		must.Equal(t, job, rig.Results(c.Steps(job, 2)), "0 0")
		first[job] = c.AwaitStatus(job, nomad.AllocClientStatusRunning).ID
	}

	_ = c.Agent.Stop(syscall.SIGINT)
	must.NoError(t, c.Agent.Start(t.Context()))
	for _, job := range []string{"service", "batch", "system", "raw"} {
		c.RestartTask(job)
	}
	must.Equal(t, "the probe's status with no driver to load", c.Steps("service", 3)[2]["code"], "127")
	awaitWarned := func(want int) {
		t.Helper()
		must.Eventually(t, func() error {
			warnings := strings.Join(c.Status().Warnings, "\n")
			if got := strings.Count(warnings, "the task has no GPU"); got != want {
				return fmt.Errorf("%d tasks are said to have no GPU, want %d: %s", got, want, warnings)
			}
			return nil
		})
	}
	awaitWarned(3)
	c.AwaitWarning("nomad alloc stop", "no access to Nomad's API")

	must.Succeed(t, c.Reload("nomad: {address: %s}", c.Nomad.Address()))
	for _, job := range []string{"service", "batch"} {
		must.Eventually(t, func() error {
			if c.AwaitStatus(job, nomad.AllocClientStatusRunning).ID == first[job] {
				return fmt.Errorf("the allocation of %s has not been replaced", job)
			}
			return nil
		})
		must.Equal(t, "the memory of the new "+job, c.Steps(job, 2)[0].Number("total"), 10*rig.H100Share)
	}
	awaitWarned(1)
	c.AwaitWarning("nomad job eval")
	for _, job := range []string{"system", "bystander", "raw"} {
		must.Equal(t, "the allocation of "+job, c.AwaitStatus(job, nomad.AllocClientStatusRunning).ID, first[job])
	}
}

// After a reboot the chroot has none of Nomad's own mounts either.
func TestAnExecTaskIsReplacedAfterAReboot(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Restartable().Following().Up()
	c.Submit(testbed.Job("a", "exec", []string{"/bin/sh", "-c", `"$0" info; exec sleep 1000`, c.Tree.Probe()},
		testbed.Shares(25)))
	c.Steps("a", 1)
	c.AwaitJobs("a")
	first := c.AwaitStatus("a", nomad.AllocClientStatusRunning).ID

	powerOff(c)
	// In its chroot, the task shows only its grant.
	nomadrig.KillLeftovers(t, strings.TrimSuffix(c.Socket(), ".sock")+".grants")
	c.MustStart()
	must.NoError(t, c.Agent.Start(t.Context()))
	must.AwaitText(t, c.Log, "the task has no GPU", first)
	must.Eventually(t, func() error {
		if c.AwaitStatus("a", nomad.AllocClientStatusRunning).ID == first {
			return fmt.Errorf("allocation %s has not been replaced", first)
		}
		return nil
	})
	must.Equal(t, "the new task's memory", c.Steps("a", 1)[0].Number("total"), enginerig.Quarter)
}
