package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestATaskThatHasLostItsMountsIsReportedAndReplaced(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").restartable().up()
	// The shell stays up whatever becomes of the probe.
	command := []string{"/bin/sh", "-c", `"$0" info; echo exit code=$? result=0; exec sleep 1000`, c.Tree.Probe()}
	service := testbed.Job("service", "exec", command, testbed.Shares(10))
	service.Type = new(nomad.JobTypeService)
	system := testbed.Job("system", "exec", command, testbed.Shares(10))
	system.Type, system.TaskGroups[0].ReschedulePolicy, system.Reschedule = new(nomad.JobTypeSystem), nil, nil
	c.submit(service, system, testbed.Job("batch", "exec", command, testbed.Shares(10)),
		testbed.Job("bystander", "exec", command, testbed.Shares(10)), testbed.Job("raw", "raw_exec", command, testbed.Shares(10)))
	first := map[string]string{}
	for _, job := range []string{"service", "batch", "system", "bystander", "raw"} {
		equal(t, job, results(c.steps(job, 2)), "0 0")
		first[job] = c.awaitStatus(job, nomad.AllocClientStatusRunning).ID
	}

	_ = c.agent.Stop(syscall.SIGINT)
	check(t, c.agent.Start(t.Context()))
	for _, job := range []string{"service", "batch", "system", "raw"} {
		c.restartTask(job)
	}
	equal(t, "the probe's status with no driver to load", c.steps("service", 3)[2]["code"], "127")
	awaitWarned := func(want int) {
		t.Helper()
		eventually(t, func() error {
			warnings := strings.Join(c.status().Warnings, "\n")
			if got := strings.Count(warnings, "its task has no GPU"); got != want {
				return fmt.Errorf("%d tasks are said to have no GPU, want %d: %s", got, want, warnings)
			}
			return nil
		})
	}
	awaitWarned(3)
	c.awaitWarning("`nomad alloc stop`; the hypervisor cannot (it has no access to Nomad's API)")

	succeed(t, c.reload("nomad: {address: %s}", c.nomad.Address()))
	for _, job := range []string{"service", "batch"} {
		eventually(t, func() error {
			if c.awaitStatus(job, nomad.AllocClientStatusRunning).ID == first[job] {
				return fmt.Errorf("the allocation of %s has not been replaced", job)
			}
			return nil
		})
		equal(t, "the memory of the new "+job, c.steps(job, 2)[0].Number("total"), 10*h100Share)
	}
	awaitWarned(1)
	c.awaitWarning("nomad job eval")
	for _, job := range []string{"system", "bystander", "raw"} {
		equal(t, "the allocation of "+job, c.awaitStatus(job, nomad.AllocClientStatusRunning).ID, first[job])
	}
}

func TestADockerTaskWithoutTheWrapperIsReplacedWhenItLosesItsMounts(t *testing.T) {
	t.Parallel()
	d := newDockerWith(t, "h100:1", func(*machine) string { return "{}" })
	d.restartable().following().up()
	d.load(d.m.newImage())
	job := d.job("a", testbed.Shares(25))
	taskOf(job).SetConfig("command", "/bin/sh").SetConfig("args", []string{"-c", "cuda-probe info; exec sleep 1000"})
	d.submit(job)
	d.steps("a", 1)
	first := d.awaitStatus("a", nomad.AllocClientStatusRunning).ID

	_ = d.agent.Stop(syscall.SIGINT)
	check(t, d.agent.Start(t.Context()))
	d.restartTask("a")
	eventually(t, func() error {
		if d.awaitStatus("a", nomad.AllocClientStatusRunning).ID == first {
			return fmt.Errorf("allocation %s has not been replaced", first)
		}
		return nil
	})
	equal(t, "the new task's memory", d.steps("a", 1)[0].Number("total"), quarter)
}

// After a reboot the chroot has none of Nomad's own mounts either.
func TestAnExecTaskIsReplacedAfterAReboot(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").restartable().following().up()
	c.submit(testbed.Job("a", "exec", []string{"/bin/sh", "-c", `"$0" info; exec sleep 1000`, c.Tree.Probe()}, testbed.Shares(25)))
	c.steps("a", 1)
	c.awaitJobs("a")
	first := c.awaitStatus("a", nomad.AllocClientStatusRunning).ID

	c.powerOff()
	endLeftovers(t, strings.TrimSuffix(c.Socket(), ".sock")+".grants") // in its chroot, the task shows only its grant
	c.start()
	check(t, c.agent.Start(t.Context()))
	awaitText(t, c.Log, "its task has no GPU", first)
	eventually(t, func() error {
		if c.awaitStatus("a", nomad.AllocClientStatusRunning).ID == first {
			return fmt.Errorf("allocation %s has not been replaced", first)
		}
		return nil
	})
	equal(t, "the new task's memory", c.steps("a", 1)[0].Number("total"), quarter)
}
