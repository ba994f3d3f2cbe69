package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// holdsDriver reports whether the hypervisor has any file under a folder mapped or open.
func (h host) holdsDriver(root string) bool {
	h.t.Helper()
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", h.PID()))
	check(h.t, err)
	open, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", h.PID()))
	check(h.t, err)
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

func TestMaintenanceLetsGoOfTheDriverAndKeepsNomadsGroups(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "").following()
	root := filepath.Join(c.Dir, "driver")
	install := func(spec string) {
		check(t, os.RemoveAll(root))
		_, err := simroot.Create(root, spec, c.Tree.Simulator())
		check(t, err)
	}
	install("h100:2,t4:2,310p3:1")
	c.Config = "driverRoot: driver\nascendDriverRoot: driver\n" +
		"deviceSharing: [{modelName: Tesla T4, metagpusPerGpu: 10, layout: pooled}, {metagpusPerGpu: 100}]"
	c.up()
	const all = 200 + 20 + 7
	before := groupNames(c.awaitShares(all, ""))
	succeed(t, c.Prorata("cordon", "1", "--reason", "a fan"))
	grant := c.reserve(api.Request{MemoryBytes: 4 * GiB, Selector: api.Selector{Use: []string{"0"}}})
	tenant := c.probe(grant)
	tenant.do("take=%d", GiB)
	equal(t, "the driver is open", c.holdsDriver(root), true)
	fail(t, c.reload("%s", strings.Replace(c.Config, "driverRoot: driver", "driverRoot: elsewhere", 1)), "driverRoot cannot change", "restart")
	succeed(t, c.reload("%s", strings.Replace(c.Config, "elsewhere", "driver", 1)))

	contains(t, succeed(t, c.Prorata("maintenance", "begin")), "is in maintenance", grant.Grant.ID)
	equal(t, "the driver is open", c.holdsDriver(root), false)
	c.diagnose("fault driver: prorata maintenance end")
	tenant.hasExactly(3*GiB - contextBytes)
	fail(t, c.Prorata("run", "--shares", "1", "true"), "prorata maintenance end")
	equal(t, "the groups during maintenance", groupNames(c.awaitShares(0, "maintenance")), before)
	tenant.finish()
	check(t, c.Client().Release(t.Context(), grant.Grant.ID))

	c.crash()
	install("h100:2,t4:2,310p3:1@12.8")
	c.start()
	succeed(t, c.Prorata("reload"))
	succeed(t, c.Prorata("maintenance", "begin"))
	equal(t, "the driver is open after a restart and a reload", c.holdsDriver(root), false)
	c.submit(c.job("waiting", "exec", "info", testbed.Shares(25)))

	contains(t, succeed(t, c.Prorata("maintenance", "end")), "not in maintenance", "cordoned: a fan")
	equal(t, "the total of a job that waited", c.steps("waiting", 1)[0].Number("total"), 25*h100Share)
	succeed(t, c.Prorata("uncordon", "1"))
	equal(t, "the groups afterwards", groupNames(c.awaitShares(all, "")), before)

	succeed(t, c.Prorata("maintenance", "begin"))
	install("h100:2,t4:1,310p3:1")
	fail(t, c.Prorata("maintenance", "end"), "device 3 (Tesla T4)", "has not come back")
}

func TestACriticalXIDOutlastsACrashButNotAChanceToMendIt(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:2")
	for _, mend := range []func(){
		func() { check(t, h.Stop(syscall.SIGTERM)); h.start() },
		func() { succeed(t, h.Prorata("maintenance", "begin")); succeed(t, h.Prorata("maintenance", "end")) },
	} {
		check(t, h.simulator().RaiseXID("1", 79))
		h.awaitHealth("", "XID 79")
		h.crash()
		contains(t, h.start().status().Devices[1].Problem, "XID 79")
		mend()
		equal(t, "the problem afterwards", h.status().Devices[1].Problem, "")
	}
}

func TestAnUpgradeDisturbsNoTenant(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1").public().start()
	grant := h.reserve(api.Request{MemoryBytes: 4 * GiB, ComputeLimitPercent: 50})
	old := h.probe(grant)
	old.do("take=%d", GiB)

	// As a package manager does it: each file is written beside the old one, and renamed over it.
	check(t, filepath.WalkDir(string(h.Tree), func(path string, entry os.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return errors.Join(exec.Command("cp", "-p", path, path+".new").Run(), os.Rename(path+".new", path))
	}))
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", old.cmd.Process.Pid))
	check(t, err)
	contains(t, string(maps), "libcuda.so (deleted)")
	between := h.probe(grant)
	between.do("take=%d", GiB)
	check(t, h.Stop(syscall.SIGTERM))
	h.start()

	h.probe(grant).hasExactly(2*GiB - 3*contextBytes)
	old.hasExactly(2*GiB - 3*contextBytes)
	eventually(t, func() error {
		if d := h.status().Grants[0].Devices[0]; d.MemoryMeasuredBytes != 2*GiB+3*contextBytes {
			return fmt.Errorf("the new hypervisor finds %d bytes of the tenant's", d.MemoryMeasuredBytes)
		}
		return nil
	})
	equal(t, "complaints other than of the refusal", strings.Count(old.complaints()+between.complaints(), "prorata:"), 1)
}
