package nomadsync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const lostMountsPeriod = 5 * time.Second

// replaceLostMounts finds the tasks that run without their grant's mounts, and has Nomad replace them.
//
// Nomad keeps a device plugin's variables when its client restarts or its host reboots, but forgets the mounts and
// device nodes. An isolated task that is restarted after that runs with no GPU, and Nomad never calls the plugin
// again for its allocation.
func (s *Syncer) replaceLostMounts(ctx context.Context) {
	var scanner sandboxScanner
	var replaced map[string]bool // by grant ID
	wait.Every(ctx, lostMountsPeriod, func() {
		isolated := slices.DeleteFunc(slices.Clone(s.grants.State().Grants), func(grant ledger.Grant) bool {
			return grant.Nomad == nil || grant.Nomad.Meta.Driver == "raw_exec"
		})
		var lost []ledger.Grant
		if len(isolated) > 0 {
			lost = findLost(isolated, scanner.sandboxes())
		}
		replaced = s.replaceLost(ctx, lost, replaced)
	})
}

// replaceLost publishes a warning for each grant, and returns those whose allocations are being replaced.
func (s *Syncer) replaceLost(ctx context.Context, lost []ledger.Grant, earlier map[string]bool) map[string]bool {
	warnings, replaced := map[string]string{}, map[string]bool{}
	for _, grant := range lost {
		var err error
		if !earlier[grant.ID] {
			err = replaceAllocation(ctx, s.Settings().Node, grant.Nomad)
		}
		warning := "the task has no GPU: Nomad restarted it without the device plugin's mounts and device nodes"
		if err == nil {
			warning += ". The allocation is being replaced automatically"
		} else {
			warning += fmt.Sprintf(
				". The hypervisor cannot replace the allocation (%v); replace it with \"nomad alloc stop\"", err)
		}
		if warning != s.GrantWarnings()[grant.ID] {
			task := grant.Nomad.Task
			s.log.Warn(warning, "grant", grant.ID, "job", task.Job, "allocation", task.AllocationID)
		}
		warnings[grant.ID], replaced[grant.ID] = warning, err == nil
	}
	s.lostMounts.Store(&warnings)
	return replaced
}

func replaceAllocation(ctx context.Context, node *nomadclient.Node, owner *ledger.Nomad) error {
	switch taskDriver := owner.Meta.Driver; {
	case node == nil:
		return errors.New("it has no access to Nomad's API")
	case owner.Task.AllocationID == "":
		return errors.New("it does not know the allocation")
	case !slices.Contains([]string{"exec", "java", "docker", "podman", "containerd-driver"}, taskDriver):
		// If the driver never makes the mounts, each replacement would be stopped too.
		return fmt.Errorf("the task driver %q may never make those mounts", taskDriver)
	}
	return node.Reschedule(ctx, nomadclient.Task(owner.Task), nil)
}

// sandbox is the mount namespace of an isolated Nomad task.
type sandbox struct {
	allocationID, task string
	// named are the IDs of the grants in its variables, and mounted those whose directories it has.
	named, mounted []string
}

// findLost returns the grants whose task runs in a sandbox, and that no sandbox has mounted.
func findLost(grants []ledger.Grant, sandboxes []sandbox) (lost []ledger.Grant) {
	for _, grant := range grants {
		task := grant.Nomad.Task
		isOwn := func(s sandbox) bool {
			if task.AllocationID == "" {
				return slices.Contains(s.named, grant.ID)
			}
			return s.allocationID == task.AllocationID && s.task == task.Name
		}
		hasMount := func(s sandbox) bool { return slices.Contains(s.mounted, grant.ID) }
		if slices.ContainsFunc(sandboxes, isOwn) && !slices.ContainsFunc(sandboxes, hasMount) {
			lost = append(lost, grant)
		}
	}
	return lost
}
