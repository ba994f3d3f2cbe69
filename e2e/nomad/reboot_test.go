package nomad

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// powerOff ends the client, the hypervisor and the tasks at once, and wipes what is in memory on a real host.
func powerOff(c *nomadrig.Cluster) {
	t := c.T
	t.Helper()
	_ = c.Agent.Stop(syscall.SIGKILL)
	c.Crash()
	nomadrig.KillLeftovers(t, c.Agent.Dir())
	nomadrig.UnmountBelow(t, c.Agent.Dir())
	must.NoError(t, os.RemoveAll(filepath.Dir(c.Socket())))

	// The ledger is made to be of another boot. A process that lives on then stands for one that has
	// come by the pid and the start time of a tenant.
	path := filepath.Join(c.StateDir(), "ledger.json")
	var ledger struct{ Grants json.RawMessage }
	must.NoError(t, json.Unmarshal([]byte(must.ReadFile(t, path)), &ledger))
	boot := strings.TrimSpace(must.ReadFile(t, "/proc/sys/kernel/random/boot_id"))
	grants := strings.ReplaceAll(string(ledger.Grants), boot, "an earlier boot")
	must.WriteFile(t, path, fmt.Sprintf(`{"version":1,"sha256":"%x","grants":%s}`,
		sha256.Sum256([]byte(grants)), grants))
}

func TestAfterARebootTasksRunLimitedOrFailClearly(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:2").Restartable().Following().Up()
	groups, gpu := groupNames(c.AwaitShares(200, "")), c.Status().Devices[0].UUID
	// Each run of the task takes two steps, and then stays up.
	const script = `"$0" info; "$0" devices; exec sleep 1000`
	c.Submit(testbed.Job("task", "raw_exec", []string{"/bin/sh", "-c", script, c.Tree.Probe()}, nomadrig.OnGPU(0, 25)))
	runs := 0
	nextRun := func() testbed.Step {
		runs++
		return c.Steps("task", 2*runs)[2*runs-2]
	}
	must.Equal(t, "the task's memory", nextRun().Number("total"), 25*rig.H100Share)
	c.AwaitJobs("task")
	kept := c.Status().Grants[0].ID
	c.Reserve(api.Request{Shares: 50})

	powerOff(c)
	root, err := simroot.Create(string(c.Simulator()), "h100#1,h100#0", c.Tree.Simulator())
	must.NoError(t, err)
	driver := filepath.Join(string(root), "run")
	must.NoError(t, os.Rename(driver, driver+".unloaded"))

	// Nomad comes first.
	must.NoError(t, c.Agent.Start(t.Context()))
	must.Equal(t, "with no hypervisor and no driver", nextRun().Result(), testbed.NoDevice)

	// The hypervisor comes before the driver, and finds it by itself.
	c.Sim, c.Env = "", root.Edits().Environ(c.Env)
	c.MustStart().AwaitWarning("driver")
	must.Equal(t, "the grant that is kept", c.AwaitGrants(1)[0].ID, kept)
	c.RestartTask("task")
	must.Equal(t, "with no driver", nextRun().Result(), testbed.NoDevice)

	must.NoError(t, os.Rename(driver+".unloaded", driver))
	must.Equal(t, "Nomad's groups", groupNames(c.AwaitShares(200, "")), groups)
	devices := c.Status().Devices
	must.Equal(t, "the GPU that is now second", devices[1].UUID, gpu)
	must.Equal(t, "the free shares", fmt.Sprint(devices[0].FreeShares, devices[1].FreeShares), "100 75")
	c.RestartTask("task")
	must.Equal(t, "the restored task's memory", nextRun().Number("total"), 25*rig.H100Share)
	must.Equal(t, "its GPU", c.Steps("task", 2*runs)[2*runs-1]["uuids"], rig.BareUUIDs(gpu))

	// With the driver up and the hypervisor not, the task gets nothing, and is told why.
	powerOff(c)
	must.NoError(t, c.Agent.Start(t.Context()))
	must.Equal(t, "with no hypervisor", nextRun().Result(), testbed.NoDevice)
	must.AwaitText(t, func() string {
		stderr, _ := testbed.Output(c.Nomad, "task", "stderr")
		return stderr
	}, "prorata", "grant")
	c.MustStart()
}
