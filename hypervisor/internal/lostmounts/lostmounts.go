// Package lostmounts finds the Nomad tasks that run without their grant's mounts, and has them replaced.
//
// Nomad keeps a device plugin's variables when its client restarts or its host reboots, but forgets the
// mounts and device nodes. An isolated task that is restarted after that runs with no GPU, and Nomad never
// calls the plugin again for its allocation.
package lostmounts

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// Replace has Nomad replace a task's allocation.
type Replace func(context.Context, nomadclient.Task) error

// Watcher is for one goroutine, but for Warning.
type Watcher struct {
	log      *slog.Logger
	scanner  scanner
	replaced map[string]bool                   // by grant ID
	warnings atomic.Pointer[map[string]string] // by grant ID
}

// New returns a watcher that has found nothing yet.
func New(log *slog.Logger) *Watcher {
	w := &Watcher{log: log}
	w.warnings.Store(&map[string]string{})
	return w
}

// Warning returns what the last check found wrong with a grant's task, or "".
func (w *Watcher) Warning(grantID string) string {
	return (*w.warnings.Load())[grantID]
}

// Check searches the host's processes. Replace is nil if there is no access to Nomad's API.
func (w *Watcher) Check(ctx context.Context, grants []ledger.Grant, replace Replace) {
	grants = slices.DeleteFunc(slices.Clone(grants), func(grant ledger.Grant) bool {
		return grant.Nomad == nil || grant.Nomad.Meta.Driver == "raw_exec"
	})
	var lost []ledger.Grant
	if len(grants) > 0 {
		lost = findLost(grants, w.scanner.sandboxes())
	}

	warnings, replaced := map[string]string{}, map[string]bool{}
	for _, grant := range lost {
		var err error
		if !w.replaced[grant.ID] {
			err = tryReplace(ctx, grant, replace)
		}
		warning := "its task has no GPU: Nomad restarted it without the plugin's mounts and device nodes"
		if err == nil {
			warning += ". Its allocation is being replaced"
		} else {
			warning += fmt.Sprintf(". Replace the allocation with `nomad alloc stop`; the hypervisor cannot (%v)", err)
		}
		if warning != w.Warning(grant.ID) {
			w.log.Warn(warning, "grant", grant.ID, "job", grant.Nomad.Task.Job, "allocation", grant.Nomad.Task.AllocationID)
		}
		warnings[grant.ID], replaced[grant.ID] = warning, err == nil
	}
	w.replaced = replaced
	w.warnings.Store(&warnings)
}

func tryReplace(ctx context.Context, grant ledger.Grant, replace Replace) error {
	switch taskDriver := grant.Nomad.Meta.Driver; {
	case replace == nil:
		return errors.New("it has no access to Nomad's API")
	case grant.Nomad.Task.AllocationID == "":
		return errors.New("it does not know the allocation")
	case !slices.Contains([]string{"exec", "java", "docker", "podman", "containerd-driver"}, taskDriver):
		// If the driver never makes the mounts, each replacement would be stopped in its turn.
		return fmt.Errorf("the task driver %q may never make those mounts", taskDriver)
	}
	return replace(ctx, grant.Nomad.Task)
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
