package enforcer

import (
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// maxAncestors bounds the work that a chain of forks can cause.
const maxAncestors = 128

// attribute returns the sorted IDs of a process's grants, among those that are live or have recently ended. It
// needs no help from the stub.
//
// Every proof is something that a process has only from its own tenant: a grant's secret, descent, or a place in a
// task's control group. So nobody can pin a grant on a bystander, or join another's. The nearest proof up the
// process tree decides, so a command that a tenant starts under a grant of its own has only that one.
func attribute(p process.Identity, dirs *grantdir.Root, known []ledger.Grant) []string {
	var child process.Identity
	for at, depth, ok := p, 0, true; ok && depth <= maxAncestors; depth++ {
		traces, err := dirs.Traces(at)
		if ids := grantsOf(at, child, traces, known); len(ids) > 0 {
			return ids
		}
		if err != nil {
			break // what could not be read may have been the nearest proof
		}
		child = at
		at, ok = at.Parent()
	}

	cgroups, _ := p.Cgroups()
	var ids []string
	for _, grant := range known {
		isTasks := func(cgroup string) bool { return inTask(cgroup, grant.Nomad.Task) }
		if grant.Nomad != nil && slices.ContainsFunc(cgroups, isTasks) {
			ids = append(ids, grant.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

// grantsOf returns the grants that a process has, or with a child those that it has passed on to it.
func grantsOf(p, child process.Identity, traces []grantdir.Trace, known []ledger.Grant) (ids []string) {
	for i := range known {
		grant := &known[i]
		owner := grant.Process != nil && grant.Process.Tenant && grant.Process.Is(p)
		if owner && child.PID != 0 && child.StartTicks < grant.Process.ChildrenSince {
			continue
		}
		hasSecret := func(t grantdir.Trace) bool { return t.ID == grant.ID && t.Secret == grant.Secret }
		if owner || slices.ContainsFunc(traces, hasSecret) {
			ids = append(ids, grant.ID)
		}
	}
	// A directory of ours that no record has is that of a grant which ended long ago. With no record
	// there is no telling which children are older than the grant, so it proves nothing of them.
	for _, trace := range traces {
		isTraced := func(g ledger.Grant) bool { return g.ID == trace.ID }
		if child.PID == 0 && trace.Local && !slices.ContainsFunc(known, isTraced) {
			ids = append(ids, trace.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// inTask reports whether a control group is a task's or lies below it. Only root can make one under
// Nomad's own, whereas users can give any name to those that systemd delegates to them.
func inTask(path string, task ledger.Task) bool {
	if task.AllocationID == "" {
		return false
	}
	name := task.AllocationID + "." + task.Name
	forms := []string{"/nomad.slice/share.slice/%.scope", "/nomad.slice/reserve.slice/%.scope", "/nomad/%"}
	for _, form := range forms {
		if strings.HasPrefix(path+"/", strings.Replace(form, "%", name, 1)+"/") {
			return true
		}
	}
	return false
}
