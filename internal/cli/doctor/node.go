package doctor

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// checkNode checks that Nomad would place a task on the node, and has a task driver that can give it a GPU.
func (h Host) checkNode(ctx context.Context, node *nomadclient.NodeState) (findings []Finding) {
	if node == nil {
		return single(skip(needsNomadAPI))
	}
	if node.Status != nomad.NodeStatusReady {
		findings = append(findings, failure("node %s is %s, so no task is placed on it", node.Name, node.Status).
			fix("see Nomad's log for why the client cannot reach its servers"))
	} else if node.SchedulingEligibility != nomad.NodeSchedulingEligible {
		findings = append(findings, failure("node %s is draining or ineligible, so no task is placed on it", node.Name).
			fix("nomad node drain -self -disable, or nomad node eligibility -self -enable"))
	}

	healthy := func(name string) bool { return node.Drivers[name].Healthy }
	usable := slices.DeleteFunc([]string{"docker", "exec", "java", "raw_exec", "podman", "containerd-driver"},
		func(name string) bool { return !healthy(name) })
	if healthy("podman") {
		runtime, _, err := execute(ctx, nil, "podman", "info", "--format", "{{.Host.OCIRuntime.Path}}")
		runtime = strings.TrimSpace(runtime)
		if err == nil && filepath.Base(runtime) != wrapperName {
			usable = slices.DeleteFunc(usable, func(name string) bool { return name == "podman" })
			findings = append(findings,
				warning("podman tasks get no GPU: that driver drops a plugin's device nodes, and "+
					"podman's default runtime is %s", runtime).
					fix("make %s podman's default runtime; %s", h.Tree.Program(wrapperName), seeContainers))
		}
	}
	if healthy("exec2") {
		findings = append(findings,
			warning("exec2 tasks get no GPU: that driver drops a plugin's libraries and device nodes").
				fix("run GPU tasks with exec, raw_exec or docker"))
	}
	if len(usable) == 0 {
		findings = append(findings,
			failure("node %s has no healthy task driver that can give a task its GPU", node.Name).
				fix(`enable exec, raw_exec or docker; "nomad node status -self -verbose" shows why each is unhealthy`))
	}
	if hasFault(findings) {
		return findings
	}
	return append(findings, pass("node %s is ready and eligible, with the task driver(s) %s",
		node.Name, strings.Join(usable, ", ")))
}
