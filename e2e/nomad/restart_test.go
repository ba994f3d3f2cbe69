package nomad

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestGrantsOutliveRestartsOfTasksAndClients(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:2").Restartable().Following().Up()
	groups := c.AwaitShares(200, "").NodeResources.Devices
	drivers := []string{"exec", "raw_exec"}
	for _, driver := range drivers {
		// The shell stays up whatever becomes of the probe, and says how that ended.
		script := `"$0" info take=19GiB take=1GiB; echo exit code=$? result=0; exec sleep 1000`
		job := testbed.Job(driver, driver, []string{"/bin/sh", "-c", script, c.Tree.Probe()}, testbed.Shares(25))
		c.Submit(job)
		must.Equal(t, driver, rig.Results(c.Steps(driver, 4)), "0 0 2 0")
	}
	c.AwaitJobs(drivers...)
	grants := c.Status().Grants

	for _, driver := range drivers {
		c.RestartTask(driver)
		must.Equal(t, driver+" after a task restart", rig.Results(c.Steps(driver, 8)[4:]), "0 0 2 0")
	}

	fewest := followClaims(t, c.Nomad.Address())
	_ = c.Agent.Stop(syscall.SIGINT)
	must.Equal(t, "the fewest tasks that the stopping agent has listed", <-fewest, len(drivers))
	c.Crash()
	c.MustStart()
	must.NoError(t, c.Agent.Start(t.Context()))
	if now := c.AwaitShares(200, "").NodeResources.Devices; !reflect.DeepEqual(now, groups) {
		t.Fatal("the node's groups or share IDs have changed")
	}

	c.RestartTask("raw_exec")
	must.Equal(t, "raw_exec after a client restart", rig.Results(c.Steps("raw_exec", 12)[8:]), "0 0 2 0")
	for i, grant := range c.AwaitGrants(2) {
		must.Equal(t, "the grant", grant.ID, grants[i].ID)
	}
}

// followClaims lists an agent's claims by blocking query until that fails, and then sends the shortest list's length.
func followClaims(t *testing.T, address string) <-chan int {
	t.Helper()
	node, err := nomadclient.NewNode(nomadclient.Access{Address: address})
	must.NoError(t, err)
	claims, err := node.Claims(t.Context(), false)
	must.NoError(t, err)
	result := make(chan int, 1)
	go func() {
		fewest := len(claims)
		for ; err == nil; claims, err = node.Claims(t.Context(), false) {
			fewest = min(fewest, len(claims))
		}
		result <- fewest
	}()
	return result
}

// On a real host the exec driver copies the driver's libraries into the task, so they are not lost.
func TestAnExecTaskThatKeepsTheDriverAndLosesItsMountsHasNoGPU(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.Agent.Config = strings.Replace(c.Agent.Config, "chroot_env {",
		fmt.Sprintf("chroot_env {\n%[1]q = %[1]q\n", c.Simulator()), 1)
	c.Restartable().Up()
	c.Submit(c.Job("task", "exec", "info wait", testbed.Shares(25)))
	must.Equal(t, "at first", rig.Results(c.Steps("task", 2)), "0 0")

	_ = c.Agent.Stop(syscall.SIGINT)
	must.NoError(t, c.Agent.Start(t.Context()))
	c.RestartTask("task")
	must.Equal(t, "after the restarts", c.Steps("task", 4)[2].Result(), testbed.NoDevice)
}

func TestNomadCopesWithAnAbsentHypervisor(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.Agent.Plugin = fmt.Sprintf(
		"plugin \"nomad-device-prorata\" {\n config {\n socket = %q\n hypervisor_timeout = \"8s\"\n }\n}", c.Socket())
	c.StartNomad().AwaitShares(0, "")

	c.Submit(c.Job("early", "raw_exec", "info wait", testbed.Shares(10)))
	c.MustStart()
	must.Equal(t, "a job that came before the hypervisor", rig.Results(c.Steps("early", 2)), "0 0")

	c.Crash()
	c.Submit(c.Job("unlucky", "raw_exec", "info", testbed.Shares(10)))
	must.Contain(t, testbed.Events(c.AwaitStatus("unlucky", nomad.AllocClientStatusFailed)),
		"the hypervisor at "+c.Socket())
	c.AwaitShares(0, "the prorata hypervisor is not responding")
	c.AwaitStatus("early", nomad.AllocClientStatusRunning)

	c.MustStart().AwaitGrants(1)
	c.AwaitAllShares()
}

func TestReserveWaitsForARestartingHypervisor(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Up()
	c.Crash()
	c.Submit(c.Job("waiting", "raw_exec", "info", testbed.Shares(10)))
	must.Eventually(t, func() error {
		allocation, err := testbed.Allocation(c.Nomad, "waiting")
		if err == nil && !strings.Contains(testbed.Events(allocation), "Building Task Directory") {
			err = errors.New("the task has not come as far as Reserve")
		}
		return err
	})
	c.MustStart()
	must.Equal(t, "total", c.Steps("waiting", 1)[0].Number("total"), 10*rig.H100Share)
}

func TestABadPluginConfigStopsTheAgent(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.Agent.Plugin = "plugin \"nomad-device-prorata\" {\n config {\n hypervisor_timeout = \"soon\"\n }\n}"
	must.Contain(t, fmt.Sprint(c.Agent.Start(t.Context())), `hypervisor_timeout is "soon"`)
}
