package nomad

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// holdsDriver reports whether the hypervisor has any file under a directory mapped or open.
func holdsDriver(h rig.Host, root string) bool {
	h.T.Helper()
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", h.PID()))
	must.NoError(h.T, err)
	open, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", h.PID()))
	must.NoError(h.T, err)
	return strings.Contains(string(maps), root) || slices.ContainsFunc(open, func(fd string) bool {
		target, _ := os.Readlink(fd)
		return strings.HasPrefix(target, root)
	})
}

func groupNames(node *nomad.Node) string {
	var names []string
	for _, group := range node.NodeResources.Devices {
		names = append(names, fmt.Sprint(group.ID(), len(group.Instances), group.Instances[0].ID))
	}
	slices.Sort(names)
	return strings.Join(names, "\n")
}

func TestMaintenanceReleasesTheDriverAndKeepsNomadsGroups(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "").Following()
	root := filepath.Join(c.Dir, "driver")
	install := func(spec string) {
		must.NoError(t, os.RemoveAll(root))
		_, err := simroot.Create(root, spec, c.Tree.Simulator())
		must.NoError(t, err)
	}
	install("h100:2,t4:2,310p3:1")
	c.Config = "driverRoot: driver\nascendDriverRoot: driver\n" +
		"deviceSharing: [{modelName: Tesla T4, metagpusPerGpu: 10, layout: pooled}, {metagpusPerGpu: 100}]"
	c.Up()
	const all = 200 + 20 + 7
	before := groupNames(c.AwaitShares(all, ""))
	must.Succeed(t, c.Prorata("cordon", "1", "--reason", "a fan"))
	grant := c.Reserve(api.Request{MemoryBytes: 4 * rig.GiB, Selector: api.Selector{Use: []string{"0"}}})
	tenant := c.Probe(grant)
	tenant.Do("take=%d", rig.GiB)
	must.Equal(t, "the driver is open", holdsDriver(c.Host, root), true)
	must.Fail(t, c.Reload("%s", strings.Replace(c.Config, "driverRoot: driver", "driverRoot: elsewhere", 1)),
		"driverRoot cannot change", "restart")
	must.Succeed(t, c.Reload("%s", strings.Replace(c.Config, "elsewhere", "driver", 1)))

	must.Contain(t, must.Succeed(t, c.Prorata("maintenance", "begin")), "is in maintenance", grant.Grant.ID)
	must.Equal(t, "the driver is open", holdsDriver(c.Host, root), false)
	c.Diagnose("fault driver: prorata maintenance end")
	tenant.HasExactly(3*rig.GiB - rig.ContextBytes)
	must.Fail(t, c.Prorata("run", "--shares", "1", "true"), "prorata maintenance end")
	must.Equal(t, "the groups during maintenance", groupNames(c.AwaitShares(0, "maintenance")), before)
	tenant.Finish()
	must.NoError(t, c.Client().Release(t.Context(), grant.Grant.ID))

	c.Crash()
	install("h100:2,t4:2,310p3:1@12.8")
	c.MustStart()
	must.Succeed(t, c.Prorata("reload"))
	must.Succeed(t, c.Prorata("maintenance", "begin"))
	must.Equal(t, "the driver is open after a restart and a reload", holdsDriver(c.Host, root), false)
	c.Submit(c.Job("waiting", "exec", "info", testbed.Shares(25)))

	must.Contain(t, must.Succeed(t, c.Prorata("maintenance", "end")), "not in maintenance", "cordoned: a fan")
	must.Equal(t, "the total of a job that waited", c.Steps("waiting", 1)[0].Number("total"), 25*rig.H100Share)
	must.Succeed(t, c.Prorata("uncordon", "1"))
	must.Equal(t, "the groups afterwards", groupNames(c.AwaitShares(all, "")), before)

	must.Succeed(t, c.Prorata("maintenance", "begin"))
	install("h100:2,t4:1,310p3:1")
	must.Fail(t, c.Prorata("maintenance", "end"), "device 3 (Tesla T4)", "is missing after maintenance")
}
