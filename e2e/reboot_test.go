package e2e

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
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// powerOff ends the client, the hypervisor and the tasks at once, and wipes what is in memory on a real host.
func (c *cluster) powerOff() {
	t := c.t
	t.Helper()
	_ = c.agent.Stop(syscall.SIGKILL)
	c.crash()
	endLeftovers(t, c.agent.Dir())
	unmountBelow(t, c.agent.Dir())
	check(t, os.RemoveAll(filepath.Dir(c.Socket())))

	// The ledger is made to be of another boot. A process that lives on then stands for one that has
	// come by the pid and the start time of a tenant.
	path := filepath.Join(c.StateDir(), "ledger.json")
	var ledger struct{ Grants json.RawMessage }
	check(t, json.Unmarshal([]byte(readText(t, path)), &ledger))
	boot := strings.TrimSpace(readText(t, "/proc/sys/kernel/random/boot_id"))
	grants := strings.ReplaceAll(string(ledger.Grants), boot, "an earlier boot")
	writeText(t, path, fmt.Sprintf(`{"version":1,"sha256":"%x","grants":%s}`, sha256.Sum256([]byte(grants)), grants))
}

func TestAfterARebootTasksRunLimitedOrFailClearly(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:2").restartable().following().up()
	groups, card := groupNames(c.awaitShares(200, "")), c.status().Devices[0].UUID
	// Each run of the task takes two steps, and then stays up.
	const script = `"$0" info; "$0" devices; exec sleep 1000`
	c.submit(testbed.Job("task", "raw_exec", []string{"/bin/sh", "-c", script, c.Tree.Probe()}, onCard(0, 25)))
	runs := 0
	nextRun := func() testbed.Step {
		runs++
		return c.steps("task", 2*runs)[2*runs-2]
	}
	equal(t, "the task's memory", nextRun().Number("total"), 25*h100Share)
	c.awaitJobs("task")
	kept := c.status().Grants[0].ID
	c.reserve(api.Request{Shares: 50})

	c.powerOff()
	root, err := simroot.Create(string(c.simulator()), "h100#1,h100#0", c.Tree.Simulator())
	check(t, err)
	driver := filepath.Join(string(root), "run")
	check(t, os.Rename(driver, driver+".unloaded"))

	// Nomad comes first.
	check(t, c.agent.Start(t.Context()))
	equal(t, "with no hypervisor and no driver", nextRun().Result(), testbed.NoDevice)

	// The hypervisor comes before the driver, and finds it by itself.
	c.Sim, c.Env = "", root.Edits().Environ(c.Env)
	c.start().awaitWarning("driver")
	equal(t, "the grant that is kept", c.awaitGrants(1)[0].ID, kept)
	c.restartTask("task")
	equal(t, "with no driver", nextRun().Result(), testbed.NoDevice)

	check(t, os.Rename(driver+".unloaded", driver))
	equal(t, "Nomad's groups", groupNames(c.awaitShares(200, "")), groups)
	devices := c.status().Devices
	equal(t, "the card that is now second", devices[1].UUID, card)
	equal(t, "the free shares", fmt.Sprint(devices[0].FreeShares, devices[1].FreeShares), "100 75")
	c.restartTask("task")
	equal(t, "the restored task's memory", nextRun().Number("total"), 25*h100Share)
	equal(t, "its card", c.steps("task", 2*runs)[2*runs-1]["uuids"], bare(card))

	// With the driver up and the hypervisor not, the task gets nothing, and is told why.
	c.powerOff()
	check(t, c.agent.Start(t.Context()))
	equal(t, "with no hypervisor", nextRun().Result(), testbed.NoDevice)
	awaitText(t, func() string {
		complaints, _ := testbed.Output(c.nomad, "task", "stderr")
		return complaints
	}, "prorata", "grant")
	c.start()
}
