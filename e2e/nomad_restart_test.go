package e2e

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestGrantsOutliveRestartsOfTasksAndClients(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:2").restartable().following().up()
	groups := c.awaitShares(200, "").NodeResources.Devices
	drivers := []string{"exec", "raw_exec"}
	for _, driver := range drivers {
		// The shell stays up whatever becomes of the probe, and says how that ended.
		script := `"$0" info take=19GiB take=1GiB; echo exit code=$? result=0; exec sleep 1000`
		job := testbed.Job(driver, driver, []string{"/bin/sh", "-c", script, c.Tree.Probe()}, testbed.Shares(25))
		c.submit(job)
		equal(t, driver, results(c.steps(driver, 4)), "0 0 2 0")
	}
	c.awaitJobs(drivers...)
	grants := c.status().Grants

	for _, driver := range drivers {
		c.restartTask(driver)
		equal(t, driver+" after a task restart", results(c.steps(driver, 8)[4:]), "0 0 2 0")
	}

	_ = c.agent.Stop(syscall.SIGINT)
	c.crash()
	c.start()
	check(t, c.agent.Start(t.Context()))
	if now := c.awaitShares(200, "").NodeResources.Devices; !reflect.DeepEqual(now, groups) {
		t.Fatal("the node's groups or share IDs have changed")
	}

	c.restartTask("raw_exec")
	equal(t, "raw_exec after a client restart", results(c.steps("raw_exec", 12)[8:]), "0 0 2 0")
	for i, grant := range c.awaitGrants(2) {
		equal(t, "the grant", grant.ID, grants[i].ID)
	}
}

// On a real host the exec driver copies the driver's libraries into the task, so they are not lost.
func TestAnExecTaskThatKeepsTheDriverAndLosesItsMountsHasNoGPU(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.agent.Config = strings.Replace(c.agent.Config, "chroot_env {", fmt.Sprintf("chroot_env {\n%[1]q = %[1]q\n", c.simulator()), 1)
	c.restartable().up()
	c.submit(c.job("task", "exec", "info wait", testbed.Shares(25)))
	equal(t, "at first", results(c.steps("task", 2)), "0 0")

	_ = c.agent.Stop(syscall.SIGINT)
	check(t, c.agent.Start(t.Context()))
	c.restartTask("task")
	equal(t, "after the restarts", c.steps("task", 4)[2].Result(), testbed.NoDevice)
}

func TestNomadCopesWithAnAbsentHypervisor(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.agent.Plugin = fmt.Sprintf("plugin \"nomad-device-prorata\" {\n config {\n socket = %q\n hypervisor_timeout = \"8s\"\n }\n}", c.Socket())
	c.startNomad().awaitShares(0, "")

	c.submit(c.job("early", "raw_exec", "info wait", testbed.Shares(10)))
	c.start()
	equal(t, "a job that came before the hypervisor", results(c.steps("early", 2)), "0 0")

	c.crash()
	c.submit(c.job("unlucky", "raw_exec", "info", testbed.Shares(10)))
	contains(t, testbed.Events(c.awaitStatus("unlucky", nomad.AllocClientStatusFailed)), "no hypervisor answers at "+c.Socket())
	c.awaitShares(0, "the prorata hypervisor does not answer")
	c.awaitStatus("early", nomad.AllocClientStatusRunning)

	c.start().awaitGrants(1)
	c.awaitAllShares()
}

func TestReserveWaitsForARestartingHypervisor(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").up()
	c.crash()
	c.submit(c.job("patient", "raw_exec", "info", testbed.Shares(10)))
	eventually(t, func() error {
		allocation, err := testbed.Allocation(c.nomad, "patient")
		if err == nil && !strings.Contains(testbed.Events(allocation), "Building Task Directory") {
			err = errors.New("the task has not come as far as Reserve")
		}
		return err
	})
	c.start()
	equal(t, "total", c.steps("patient", 1)[0].Number("total"), 10*h100Share)
}

func TestABadPluginConfigStopsTheAgent(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.agent.Plugin = "plugin \"nomad-device-prorata\" {\n config {\n hypervisor_timeout = \"soon\"\n }\n}"
	contains(t, fmt.Sprint(c.agent.Start(t.Context())), `hypervisor_timeout is "soon"`)
}
