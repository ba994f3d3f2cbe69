//go:build vm

package vm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// shareBytes is a hundredth of the simulated H100, less what its driver reserves.
const shareBytes = (81559 - 480) << 20 / 100

// Each tenant has a number of shares of its own, by which its grant is known. All fit one GPU together.
const (
	execShares = 8 + iota
	rawExecShares
	dockerShares
	dockerTaskShares
	podmanWrapperShares
	podmanHookShares
	podShares
	// transientShares are those of a tenant that ends within its step.
	transientShares
)

const (
	hostProbe  = "/usr/lib/prorata/cuda-probe"
	imageProbe = "/bin/cuda-probe"
)

// holdHalf returns the script of a tenant's first process. As the init of a pid namespace it would ignore SIGTERM
// without the trap, and hold up the reboot.
func holdHalf(probe string) string {
	return "trap exit TERM; " + probe + " take=50% wait & wait"
}

// tenant is a task or container that holds half of its memory.
type tenant struct {
	name   string
	shares int64
	probe  string
	// exec is the start of a command that runs a further process in the tenant.
	exec string
	// isolated says that it has device rules, and that /nodes has a node for each GPU.
	isolated bool
	// afterReboot, if set, does what it takes for the tenant to be checked again, once the machine has booted.
	afterReboot func(*testing.T)

	grant api.Grant
}

func grantOf(status api.Status, shares int64) (api.Grant, bool) {
	at := slices.IndexFunc(status.Grants, func(g api.Grant) bool {
		return int64(g.Devices[0].MemoryBytes) == shares*shareBytes
	})
	if at < 0 {
		return api.Grant{}, false
	}
	return status.Grants[at], true
}

// awaitHolder waits until the first process of the tenant with so many shares has taken its half.
func (h *host) awaitHolder(t *testing.T, shares int64) (grant api.Grant) {
	t.Helper()
	eventually(t, func() error {
		var found bool
		grant, found = grantOf(h.status(t), shares)
		if !found {
			return fmt.Errorf("there is no grant of %d shares", shares)
		}
		if holding := grant.Devices[0]; holding.MemoryUsedBytes < holding.MemoryBytes/2 {
			return fmt.Errorf("grant %s uses %d bytes, want half of %d",
				grant.ID, holding.MemoryUsedBytes, holding.MemoryBytes)
		}
		return nil
	})
	return grant
}

func (h *host) awaitNoGrant(t *testing.T, shares int64) {
	t.Helper()
	eventually(t, func() error {
		if grant, found := grantOf(h.status(t), shares); found {
			return fmt.Errorf("there is still the grant %+v", grant)
		}
		return nil
	})
}

// admit checks a tenant that has been started, and keeps it for the later steps to check again.
func (h *host) admit(t *testing.T, n *tenant) {
	t.Helper()
	n.grant = h.awaitHolder(t, n.shares)
	h.checkTenant(t, n)
	h.tenants = append(h.tenants, n)
}

// checkTenant shows that a new process shares the first one's limit, and can open only the granted GPU.
func (h *host) checkTenant(t *testing.T, n *tenant) {
	t.Helper()
	script := n.probe + " devices info take=50% take=10%"
	if n.isolated {
		script += "; cat /nodes/0 /nodes/1"
	}
	result := h.try(t, fmt.Sprintf("%s /bin/sh -c '%s'", n.exec, script))
	printed := result.Stdout + result.Stderr

	steps := testbed.ParseSteps(result.Stdout)
	var results []int64
	for _, step := range steps {
		results = append(results, step.Result())
	}
	want := []int64{testbed.Success, testbed.Success, testbed.OutOfMemory, testbed.Success}
	if !slices.Equal(results, want) {
		t.Fatalf("the probe's results are %v, want %v:\n%s", results, want, printed)
	}
	uuid := n.grant.Devices[0].UUID
	equal(t, "the tenant's GPUs", "GPU-"+steps[0]["uuids"], uuid)
	equal(t, "the tenant's memory", steps[1].Number("total"), n.shares*shareBytes)

	if n.isolated {
		// There is no driver behind the nodes, so ENXIO means that the device rules allow the open.
		own := slices.Index(h.gpus, uuid)
		contains(t, strings.ReplaceAll(printed, "'", ""),
			fmt.Sprintf("/nodes/%d: No such device or address", own),
			fmt.Sprintf("/nodes/%d: Operation not permitted", 1-own))
	}
}

// eachTenant runs a subtest for each tenant that the steps have started.
func (h *host) eachTenant(t *testing.T, test func(*testing.T, *tenant)) {
	for _, n := range h.tenants {
		t.Run(n.name, func(t *testing.T) { test(t, n) })
	}
}
